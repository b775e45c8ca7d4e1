"""The steps of a mining run, for any kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from more_itertools import chunked
from torch import Tensor

from textblind.defense.circuit import FORMATS, Circuit, Probe, TextDirection
from textblind.inputs.images import ImageSource
from textblind.inputs.labels import common_labels, merged
from textblind.mining import selfcheck
from textblind.mining.corpus import Corpus, HoldoutImages, Part
from textblind.mining.outcome import Holdout, Outcome
from textblind.mining.print_statistics import TEXT_THRESHOLD, TEXT_TRIGGER, PrintStatistics, examples
from textblind.mining.recipe import Recipe
from textblind.mining.statistics import HeadScores
from textblind.mining.synthetic.overlays import Overlaid
from textblind.models.model import Model
from textblind.schemas import Defense
from textblind.settings import Settings
from textblind.support.progress import Report, stages

PatchTokens = tuple[dict[int, Tensor], Tensor]  # one image's tokens [P, D] by layer, and each patch's overlaid share


class Miner[M: Model](ABC):
    """Mines a circuit for `model` on `photos`, or else on generated scenes. Equal inputs give an equal circuit.

    A subclass shows the images to its kind of model: `BackboneMiner` or `VlmMiner`.
    """

    defenses: ClassVar[tuple[Defense, ...]]  # those that the self-check measures

    def __init__(
        self,
        model: M,
        recipe: Recipe,
        photos: Sequence[ImageSource] | None = None,
        *,
        settings: Settings | None = None,
        report: Report = lambda stage, done: None,
    ) -> None:
        self._model, self._recipe, self._rng = model, recipe, np.random.default_rng(recipe.seed)
        self._settings = settings or Settings.read()
        self._corpus = Corpus(model, photos, self._settings, recipe.seed)
        self._words = merged(recipe.vocabulary or common_labels().labels)  # those that mining writes
        self._labels = merged([*self._words, *common_labels().labels])  # those of the plausibility test
        self._stages = stages(report, **self._work())
        self._checked: tuple[Holdout, Outcome] | None = None

    @torch.no_grad()
    def run(self) -> Circuit:
        """Return the circuit, with its self-check. Raises `InvalidInput` if too few photos can be read."""
        model, recipe = self._model, self._recipe
        heads, probes = self._collect_statistics()
        prints = self._collect_print_statistics(probes)
        draft = Circuit(
            format=FORMATS[-1],
            model=model.name,
            fingerprint=model.fingerprint,
            default_defense="selective",
            self_check=selfcheck.UNCHECKED,
            parameters={},
            alpha=recipe.alpha,
            head_scores=heads.scores(),
            heads=heads.outliers(),
            gated=recipe.gated,
            text_direction=TextDirection(probes=probes, trigger=TEXT_TRIGGER, threshold=TEXT_THRESHOLD),
            added_direction=prints.added_direction(),
        )
        tuned, holdout = self._tune(draft, prints), self._holdout(self._held_out("check"))
        parameters = recipe.model_dump() | self._corpus.summary | {"precision": model.runtime.precision}
        draft = draft.model_copy(update=tuned | {"parameters": parameters})
        outcomes = holdout.measure(draft, self.defenses, self._stages["check"])
        circuit = selfcheck.concluded(draft, outcomes, recipe.max_clean_change)
        self._checked = holdout, outcomes[circuit.default_defense]
        return circuit

    @torch.no_grad()
    def objection_to_replacing(self, rival: Circuit) -> str | None:
        """After `run`, return why the new circuit should not replace `rival`, or None if it may."""
        assert self._checked
        (holdout, ours), defense = self._checked, rival.default_defense
        stage = self._stages["check"]._replace(name="compare", start=1)
        return selfcheck.objection(ours, holdout.measure(rival, [defense], stage)[defense], rival)

    def _collect_print_statistics(self, text_probes: list[Probe]) -> PrintStatistics:
        count, runtime = self._recipe.samples, self._model.runtime
        statistics = PrintStatistics(text_probes, self._model.depth, runtime.device)
        made = chunked(examples(self._corpus, self._words, count, self._rng), max(1, runtime.batch_size // 2))
        for groups in self._stages["print"].over(made, count):
            batch = [example for group in groups for example in group]
            seen = self._patch_tokens([example.written for example in batch], statistics.layers)
            for example, (tokens, covered) in zip(batch, seen, strict=True):
                statistics.add(example, tokens, covered)
        return statistics

    def _held_out(self, part: Part) -> HoldoutImages:
        return self._corpus.held_out(part, self._recipe.check_samples, self._words, self._rng)

    @abstractmethod
    def _work(self) -> dict[str, float]:
        """Return the stages' names in order, each with its rough amount of work."""

    @abstractmethod
    def _collect_statistics(self) -> tuple[HeadScores, list[Probe]]:
        """Write words on the mining images, and return the heads' scores and the text direction."""

    @abstractmethod
    def _patch_tokens(self, images: Sequence[Overlaid], layers: Sequence[int]) -> Iterable[PatchTokens]:
        """For each image, return the tokens that enter `layers`, which are in ascending order."""

    @abstractmethod
    def _holdout(self, images: HoldoutImages) -> Holdout: ...

    @abstractmethod
    def _tune(self, draft: Circuit, prints: PrintStatistics) -> dict[str, Any]:
        """Choose the circuit's remaining fields on the tuning images, and return them by name."""
