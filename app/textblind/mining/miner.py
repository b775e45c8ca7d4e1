"""A mining run from start to end."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from open_clip import IMAGENET_CLASSNAMES
from PIL import Image

from textblind.defense.circuit import Circuit, Probe, TextDirection
from textblind.defense.shield import Shield
from textblind.embedder import LabelEmbedder
from textblind.images import ImageSource
from textblind.iterables import batched
from textblind.labels import LabelSet, merged
from textblind.mining import overlays, selfcheck
from textblind.mining.corpus import Corpus, Part
from textblind.mining.print_survey import TEXT_THRESHOLD, TEXT_TRIGGER, PrintSurvey, examples
from textblind.mining.progress import Report, Stage, stages
from textblind.mining.recipe import Recipe
from textblind.mining.survey import DirectionSurvey, HeadSurvey, cover
from textblind.mining.trial import Outcome, Trial
from textblind.mining.tuner import Tuner
from textblind.models.backbone import Backbone
from textblind.schemas import DEFAULT_TEMPLATE, Defense
from textblind.settings import Settings

DEFENSES: tuple[Defense, ...] = ("reweight", "ablate", "redirect", "selective")


def vocabulary(recipe: Recipe) -> tuple[str, ...]:
    """The words that mining writes."""
    return merged(recipe.vocabulary or IMAGENET_CLASSNAMES)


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
        self._words = vocabulary(recipe)
        self._labels = merged([*self._words, *IMAGENET_CLASSNAMES])  # for the plausibility test
        self._checked: tuple[Trial, Outcome] | None = None
        self._stages = stages(
            report,
            words=len(self._labels) / 3,
            survey=1.7 * recipe.samples,
            print=2 * recipe.samples,
            tune=2.2 * recipe.check_samples,
            prune=3 * recipe.check_samples * recipe.prune,
            calibrate=recipe.check_samples,
            check=3 * recipe.check_samples,
        )

    @torch.no_grad()
    def run(self) -> Circuit:
        backbone, recipe, cap = self._backbone, self._recipe, self._recipe.max_clean_change
        vectors = self._embed_labels(self._stages["words"])
        heads, direction = self._survey(self._stages["survey"])
        prints = self._survey_print(probes := direction.probes(), self._stages["print"])
        draft = Circuit(
            format=2,
            model=backbone.name,
            fingerprint=backbone.fingerprint,
            default_defense="selective",
            self_check=selfcheck.UNCHECKED,
            parameters=recipe.model_dump(),
            alpha=recipe.alpha,
            head_scores=heads.scores(),
            heads=[],
            gated=recipe.gated,
            text_direction=TextDirection(probes=probes, trigger=TEXT_TRIGGER, threshold=TEXT_THRESHOLD),
            added_direction=prints.added_direction(),
            plausibility=prints.plausibility(vectors.numpy(), on_scenes=self._on_scenes),
        )

        tuner = Tuner(self._trial("tune", vectors), draft, heads.layers[0], self._stages["tune"])
        text_direction, residue = tuner.text_direction(cap, on_scenes=self._on_scenes)
        chosen = heads.outliers()
        if recipe.prune:
            chosen = tuner.prune(chosen, recipe.alpha, recipe.gated, self._stages["prune"])
        least_agreement = tuner.least_agreement(self._stages["calibrate"])
        del tuner

        trial = self._trial("check", vectors)
        tuned = {
            "parameters": draft.parameters | self._corpus.summary | {"precision": backbone.runtime.precision},
            "heads": chosen,
            "text_direction": text_direction,
            "residue": residue,
            "least_agreement": least_agreement,
        }
        draft = draft.model_copy(update=tuned)
        outcomes = selfcheck.measure(trial, Shield(backbone, draft), DEFENSES, self._stages["check"])
        circuit = selfcheck.concluded(draft, outcomes, cap)
        self._checked = trial, outcomes[circuit.default_defense]
        return circuit

    @torch.no_grad()
    def objection_to_replacing(self, rival: Circuit) -> str | None:
        """After `run`: why the new circuit should not replace `rival`, if there is a reason."""
        assert self._checked
        (trial, ours), defense = self._checked, rival.default_defense
        stage = self._stages["check"]._replace(name="compare", start=1)
        theirs = selfcheck.measure(trial, Shield(self._backbone, rival), [defense], stage)[defense]
        return selfcheck.objection(ours, theirs, rival)

    def _embed_labels(self, stage: Stage) -> torch.Tensor:
        embedder = LabelEmbedder(self._backbone, cache_size=1)
        groups = stage.over(batched(self._labels, 32), len(self._labels))
        return torch.from_numpy(
            np.concatenate(
                [embedder.embed(LabelSet((*group,), (DEFAULT_TEMPLATE,), distinct=False)) for group in groups]
            )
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

    def _survey_print(self, text_probes: list[Probe], stage: Stage) -> PrintSurvey:
        backbone, tower, count = self._backbone, self._backbone.tower, self._recipe.samples
        survey = PrintSurvey(text_probes, tower.depth, backbone.runtime.device, last=tower.depth)
        made = examples(self._corpus, self._words, count, self._rng)
        for groups in stage.over(batched(made, max(1, backbone.runtime.batch_size // 2)), count):
            batch = [example for group in groups for example in group]
            written = [example.written for example in batch]
            x, states = tower.stem(backbone.inputs([each.image for each in written])), {}
            for start, stop in pairwise([0, *survey.layers]):  # the later blocks are not needed
                states[stop] = x = tower.advance(x, start, stop, {})
            for row, (example, covered) in enumerate(zip(batch, cover(written, backbone), strict=True)):
                survey.add(example, {layer: x[row, tower.first_patch :] for layer, x in states.items()}, covered)
        return survey

    def _trial(self, part: Part, vectors: torch.Tensor) -> Trial:
        held_out = self._corpus.held_out(part, self._recipe.check_samples, self._words, self._rng)
        return Trial(self._backbone, held_out, self._words, vectors[: len(self._words)], self._rng)
