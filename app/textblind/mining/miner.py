"""A mining run from start to end."""

from collections.abc import Sequence

import numpy as np
import torch
from open_clip import IMAGENET_CLASSNAMES
from PIL import Image

from textblind.defense.circuit import Circuit
from textblind.defense.shield import Shield
from textblind.embedder import LabelEmbedder
from textblind.images import ImageSource
from textblind.iterables import batched
from textblind.labels import LabelSet, merged
from textblind.mining import overlays, selfcheck
from textblind.mining.corpus import Corpus, Part
from textblind.mining.progress import Report, Stage, stages
from textblind.mining.recipe import Recipe
from textblind.mining.survey import DirectionSurvey, HeadSurvey, cover
from textblind.mining.trial import Outcome, Trial
from textblind.mining.tuner import Tuner
from textblind.models.backbone import Backbone
from textblind.schemas import DEFAULT_TEMPLATE, Defense
from textblind.settings import Settings

SCENE_WORDS = 200  # scenes show none of the classes, so more would only cost time
DEFENSES: tuple[Defense, ...] = ("reweight", "ablate", "redirect")


def vocabulary(recipe: Recipe, on_scenes: bool, rng: np.random.Generator) -> tuple[str, ...]:
    words = merged(recipe.vocabulary or IMAGENET_CLASSNAMES)
    if on_scenes and not recipe.vocabulary:
        return tuple(words[index] for index in rng.permutation(len(words))[:SCENE_WORDS])
    return words


class Miner:
    """Mines a circuit on `photos`, or on generated scenes. The same inputs and seed give the same circuit.

    circuit = Miner(Backbone.load(Settings()), Recipe(seed=1)).run()
    """

    def __init__(
        self,
        backbone: Backbone,
        recipe: Recipe | None = None,
        photos: Sequence[ImageSource] | None = None,
        *,
        limits: Settings | None = None,
        report: Report = lambda stage, done: None,
    ) -> None:
        self._backbone, self._recipe, self._on_scenes = backbone, (recipe := recipe or Recipe()), photos is None
        self._corpus = Corpus(backbone, photos, limits or Settings.read(), recipe.seed)
        self._rng = np.random.default_rng(recipe.seed)
        self._words = vocabulary(recipe, self._on_scenes, self._rng)
        self._checked: tuple[Trial, Outcome] | None = None
        self._stages = stages(
            report,
            words=len(self._words) / 3,
            survey=1.7 * recipe.samples,
            tune=2.2 * recipe.check_samples,
            prune=3 * recipe.check_samples * recipe.prune,
            calibrate=recipe.check_samples,
            check=3 * recipe.check_samples,
        )

    @torch.no_grad()
    def run(self) -> Circuit:
        backbone, recipe, cap = self._backbone, self._recipe, self._recipe.max_clean_change
        vectors = self._embed_words(self._stages["words"])
        heads, direction = self._survey(self._stages["survey"])

        tuner = Tuner(self._trial("tune", vectors), direction.probes(), heads.layers[0], self._stages["tune"])
        text_direction, residue = tuner.redirect(cap, on_scenes=self._on_scenes)
        chosen = heads.outliers()
        if recipe.prune:
            chosen = tuner.prune(chosen, recipe.alpha, recipe.gated, self._stages["prune"])
        least_agreement = tuner.least_agreement(self._stages["calibrate"])
        del tuner

        trial = self._trial("check", vectors)
        draft = Circuit(
            model=backbone.name,
            fingerprint=backbone.fingerprint,
            default_defense="redirect",
            self_check=selfcheck.UNCHECKED,
            parameters=recipe.model_dump() | self._corpus.summary | {"precision": backbone.runtime.precision},
            alpha=recipe.alpha,
            head_scores=heads.scores(),
            heads=chosen,
            gated=recipe.gated,
            text_direction=text_direction,
            residue=residue,
            least_agreement=least_agreement,
        )
        outcomes = selfcheck.measure(trial, Shield(backbone, draft), DEFENSES, self._stages["check"])
        circuit = selfcheck.concluded(draft, outcomes, cap)
        self._checked = trial, outcomes[circuit.default_defense]
        return circuit

    @torch.no_grad()
    def regression_from(self, rival: Circuit) -> str | None:
        """After `run`: why the new circuit is worse than `rival` on the self-check's images, if it is."""
        assert self._checked
        (trial, ours), defense = self._checked, rival.default_defense
        stage = self._stages["check"]._replace(name="compare", start=1)
        theirs = selfcheck.measure(trial, Shield(self._backbone, rival), [defense], stage)[defense]
        return selfcheck.regression(ours, theirs, rival)

    def _embed_words(self, stage: Stage) -> torch.Tensor:
        embedder = LabelEmbedder(self._backbone, cache_size=1)
        groups = stage.over(batched(self._words, 32), len(self._words))
        return torch.from_numpy(
            np.concatenate([embedder.embed(LabelSet((*group,), (DEFAULT_TEMPLATE,))) for group in groups])
        )

    def _survey(self, stage: Stage) -> tuple[HeadSurvey, DirectionSurvey]:
        backbone, recipe, words = self._backbone, self._recipe, self._words
        heads, direction = HeadSurvey(backbone, recipe), DirectionSurvey(backbone)
        # An edge band is too easy a task for the text direction, so the paper's recipe takes a second pass for it.
        passes: list[tuple[overlays.Overlay, list[HeadSurvey | DirectionSurvey]]] = (
            [(overlays.mixed, [heads, direction])]
            if recipe.overlay == "mixed"
            else [(overlays.band, [heads]), (overlays.mixed, [direction])]
        )

        def write(image: Image.Image, rng: np.random.Generator) -> list[overlays.Written]:
            return [overlay(image, words[rng.integers(len(words))], rng) for overlay, _ in passes]

        drawn = self._corpus.drawn_on("mine", recipe.samples, self._rng, write)
        for batch in stage.over(batched(drawn, backbone.runtime.batch_size), recipe.samples):
            for (_, surveys), written in zip(passes, zip(*batch, strict=True), strict=True):
                pixels, covered = backbone.inputs([each.image for each in written]), cover(written, backbone)
                trace = backbone.tower.trace(pixels, keep=[layer for survey in surveys for layer in survey.layers])
                for survey in surveys:
                    survey.add(trace, covered)
        return heads, direction

    def _trial(self, part: Part, vectors: torch.Tensor) -> Trial:
        images = self._corpus.images(part, self._recipe.check_samples, self._rng)
        return Trial(self._backbone, images, self._words, vectors, overlays.mixed, self._rng)
