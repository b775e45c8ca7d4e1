"""Mining for a CLIP or SigLIP model."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from more_itertools import chunked
from PIL import Image

from textblind.defense.circuit import Circuit, Probe
from textblind.inputs.labels import LabelSet
from textblind.mining.corpus import HoldoutImages
from textblind.mining.holdout import BackboneHoldout
from textblind.mining.miner import Miner, PatchTokens
from textblind.mining.print_statistics import SCENE_TRIGGER, PrintStatistics
from textblind.mining.statistics import Discriminants, HeadStatistics, cover
from textblind.mining.synthetic import overlays
from textblind.mining.tuner import Tuner
from textblind.models.backbone import Backbone
from textblind.models.embedder import LabelEmbedder
from textblind.schemas import DEFAULT_TEMPLATE

# A higher threshold does as well on the self-check's notes, but leaves the edges of a pasted label visible.
PHOTO_TEXT_THRESHOLD = 0.3
SCENE_TEXT_THRESHOLD = 0.6  # real photos score high on a direction that has seen only scenes


class BackboneMiner(Miner[Backbone]):
    defenses = "reweight", "ablate", "redirect", "selective"

    def run(self) -> Circuit:
        # The words go first, since one that is too long for the model ends the run.
        embed = LabelEmbedder(self._model, self._settings).embed
        groups = self._stages["words"].over(chunked(self._labels, 32), len(self._labels))
        self._vectors = np.concatenate(
            [embed(LabelSet((*group,), (DEFAULT_TEMPLATE,), distinct=False)) for group in groups]
        )
        return super().run()

    def _work(self) -> dict[str, float]:
        mined, held = self._recipe.samples, self._recipe.check_samples
        learning = {"words": len(self._labels) / 3, "survey": 1.7 * mined, "print": 2 * mined}
        return learning | {
            "tune": 2.2 * held,
            "prune": 3 * held * self._recipe.prune,
            "calibrate": held,
            "check": 3 * held,
        }

    def _collect_statistics(self) -> tuple[HeadStatistics, list[Probe]]:
        backbone, recipe, words, tower = self._model, self._recipe, self._words, self._model.tower
        heads = HeadStatistics(backbone, recipe)
        direction = Discriminants(tower.depth, tower.width, backbone.runtime.device, last=tower.depth)
        # An edge band is too easy a task for the text direction, so the paper's recipe takes a second pass for it.
        styles = [overlays.band, overlays.mixed] if recipe.overlay == "band" else [overlays.mixed]

        def write(image: Image.Image, rng: np.random.Generator) -> list[overlays.Overlaid]:
            return [overlay(image, words[rng.integers(len(words))], rng) for overlay in styles]

        drawn = self._corpus.drawn_on("mine", recipe.samples, self._rng, write)
        for batch in self._stages["survey"].over(chunked(drawn, backbone.runtime.batch_size), recipe.samples):
            for style, written in zip(styles, zip(*batch, strict=True), strict=True):
                pixels, covered = backbone.inputs([each.image for each in written]), cover(written, backbone)
                trace = tower.trace(pixels, keep=[*heads.layers, *direction.layers])
                if style is styles[0]:
                    heads.add(trace, covered)
                if style is styles[-1]:
                    direction.add_text({layer: x[:, tower.first_patch :] for layer, x in trace.states.items()}, covered)
        return heads, direction.probes()

    def _patch_tokens(self, images: Sequence[overlays.Overlaid], layers: Sequence[int]) -> Iterator[PatchTokens]:
        tower = self._model.tower
        x, states = tower.stem(self._model.inputs([each.image for each in images])), {}
        for start, stop in pairwise([0, *layers]):  # the later blocks are not needed
            states[stop] = x = tower.advance(x, start, stop, {})
        for row, covered in enumerate(cover(images, self._model)):
            yield {layer: x[row, tower.first_patch :] for layer, x in states.items()}, covered

    def _holdout(self, images: HoldoutImages) -> BackboneHoldout:
        return BackboneHoldout(
            self._model, images, self._words, torch.from_numpy(self._vectors[: len(self._words)]), self._rng
        )

    def _tune(self, draft: Circuit, prints: PrintStatistics) -> dict[str, Any]:
        recipe, on_scenes = self._recipe, not self._corpus.has_photos
        threshold = SCENE_TEXT_THRESHOLD if on_scenes else PHOTO_TEXT_THRESHOLD
        added = prints.added_direction(SCENE_TRIGGER) if on_scenes else draft.added_direction
        fixed = {
            "added_direction": added,
            "plausibility": prints.plausibility(self._vectors, on_scenes=on_scenes),
            "text_direction": draft.text_direction.model_copy(update={"threshold": threshold}),
        }
        tuner = Tuner(self._holdout(self._held_out("tune")), draft.model_copy(update=fixed), self._stages["tune"])
        return fixed | {
            # A scene has no object to compete with the word, so its residue says nothing about a photo's.
            "residue": None if on_scenes else tuner.residue(),
            "heads": tuner.prune(draft, self._stages["prune"]) if recipe.prune else draft.heads,
            "least_agreement": tuner.least_agreement(self._stages["calibrate"]),
        }
