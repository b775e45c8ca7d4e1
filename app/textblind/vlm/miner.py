"""Mining for a vision-language model."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from textblind.defense.circuit import Circuit, Probe, TextDirection
from textblind.mining.corpus import HoldoutImages
from textblind.mining.miner import Miner, PatchTokens
from textblind.mining.print_statistics import PrintStatistics
from textblind.mining.statistics import HeadScores
from textblind.mining.synthetic import overlays
from textblind.vlm.holdout import VlmHoldout
from textblind.vlm.model import Vlm
from textblind.vlm.shield import DEFENSES, VlmShield
from textblind.vlm.statistics import VlmStatistics, patch_tokens

TRIGGER = 0.9  # above a classifier's: a frame has several times as many patches, and so more stray ones
THRESHOLDS = (0.25, 0.4)
MARGINS = (1, 2)


class VlmMiner(Miner[Vlm]):
    """Takes a recipe from `Recipe.for_vlm`."""

    defenses = DEFENSES

    def _work(self) -> dict[str, float]:
        mined, held, passes = self._recipe.samples, self._recipe.check_samples, 1 + (self._recipe.overlay == "band")
        return {"survey": passes * mined, "print": 2.5 * mined, "tune": 4 * held, "check": 4 * held}

    def _collect_statistics(self) -> tuple[HeadScores, list[Probe]]:
        recipe, rng, statistics = self._recipe, self._rng, VlmStatistics(self._model, self._recipe)
        images = self._corpus.images("mine", recipe.samples, rng)
        for [image] in self._stages["survey"].over(([image] for image in images), recipe.samples):
            word = self._words[rng.integers(len(self._words))]
            statistics.add(overlays.mixed(image, word, rng), heads=recipe.overlay == "mixed", direction=True)
            if recipe.overlay == "band":  # too easy a task for the text direction
                statistics.add(overlays.band(image, word, rng), heads=True, direction=False)
        return statistics.heads, statistics.direction.probes()

    def _patch_tokens(self, images: Sequence[overlays.Overlaid], layers: Sequence[int]) -> Iterator[PatchTokens]:
        return (patch_tokens(self._model, image, layers) for image in images)

    def _holdout(self, images: HoldoutImages) -> VlmHoldout:
        return VlmHoldout(self._model, images, self._words, self._rng)

    def _tune(self, draft: Circuit, prints: PrintStatistics) -> dict[str, Any]:
        probes, cap = draft.text_direction.probes, self._recipe.max_clean_change
        choices = [
            {"text_direction": TextDirection(probes=probes, trigger=TRIGGER, threshold=threshold, margin=margin)}
            for threshold, margin in product(THRESHOLDS, MARGINS)
        ]
        shields = [VlmShield(self._model.vision, draft.model_copy(update=choice)) for choice in choices]
        holdout = self._holdout(self._held_out("tune"))
        _, *outcomes = holdout.outcomes([(shield, "selective") for shield in shields], self._stages["tune"])
        return choices[max(range(len(choices)), key=lambda index: outcomes[index].rank(cap))]
