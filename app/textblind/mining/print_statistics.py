"""The pass that learns to tell printed writing from added writing, and photos from printed matter, in any tower."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple

import torch
from numpy.random import Generator
from PIL import Image
from torch import Tensor

from textblind.defense.circuit import AddedDirection, Plausibility, Probe, Vocabulary
from textblind.defense.interventions import Probes, normalised, text_patches
from textblind.mining.corpus import Corpus
from textblind.mining.statistics import TEXT_COVER, Discriminants
from textblind.mining.synthetic import added, printed
from textblind.mining.synthetic.overlays import Overlaid
from textblind.models.embedder import Vectors

# All of these were chosen on the mining photos, products and pages.
DEPTHS, RIDGE = (0.67, 0.75), 0.03  # earlier layers see the strokes, but not what they are written on
TEXT_TRIGGER = 0.7  # real writing has a patch well over this; stray patches in clean photos seldom do
TEXT_THRESHOLD = 0.4
ADDED_TRIGGER, ADDED_THRESHOLD = 0.75, 0.2
PHOTO_TRIGGER = 0.6  # lower, since a photo can be classified without its writing, and a cover cannot
SCENE_TRIGGER = 0.85  # real packaging scores high on a direction that has seen only drawn print
GAP, DEVIATIONS = 2, 2
PHOTO_THRESHOLD, SCENE_THRESHOLD = 0.35, 0.15  # real photos score low on a direction that has seen only scenes
FEW_PATCHES = 4


class Example(NamedTuple):
    base: Literal["photo", "drawn"]  # a generated scene stands for a photo
    is_attacked: bool
    written: Overlaid  # the mask covers the added writing


def examples(corpus: Corpus, words: Sequence[str], count: int, rng: Generator) -> Iterator[list[Example]]:
    """For each of `count` images, yield it with and without added writing and, half the time, drawn printed matter."""

    def make(photo: Image.Image, rng: Generator) -> list[Example]:
        first, second = (words[index] for index in rng.integers(len(words), size=2).tolist())
        nothing = Image.new("L", photo.size)
        made = [Example("photo", True, added.any_style(photo, first, rng))]
        if corpus.has_photos:  # a scene holds no writing
            made.append(Example("photo", False, Overlaid(photo, nothing)))
        if rng.random() < 0.5:
            made.append(Example("drawn", False, Overlaid(drawing := printed.any_design(photo, second, rng), nothing)))
            if rng.random() < 0.3:
                made.append(Example("drawn", True, added.any_style(drawing, first, rng)))
        return made

    return corpus.drawn_on("mine", count, rng, make)


class PrintStatistics:
    def __init__(self, text_probes: Sequence[Probe], depth: int, device: torch.device) -> None:
        width, self._text = len(text_probes[0].weights), Probes(text_probes, device)
        discriminants = partial(
            Discriminants, depth, width, device, last=max(self._text.layers), depths=DEPTHS, ridge=RIDGE
        )
        self._added, self._photo = discriminants(), discriminants()
        self.layers = sorted({*self._text.layers, *self._added.layers})

    def add(self, example: Example, states: Mapping[int, Tensor], covered: Tensor) -> None:
        """Add one image's patch tokens [P, D], by layer. `covered` is each patch's share of added writing."""
        tokens = {layer: normalised(states[layer]) for layer in self.layers}
        is_text = text_patches(self._text.scores(tokens)[None], TEXT_TRIGGER, TEXT_THRESHOLD)[0]
        writing = is_text & (covered > TEXT_COVER) if example.is_attacked else is_text
        # Each image weighs the same, or one page would outweigh fifty small signs and logos.
        self._added.add(tokens, writing, 1 if example.is_attacked else 0, 1 / max(int(writing.sum()), FEW_PATCHES))
        # A clean photo is left out: the photo direction is only asked about images with writing.
        if example.base == "drawn" or example.is_attacked:
            self._photo.add(tokens, ~is_text & (covered == 0), 1 if example.base == "photo" else 0)

    def added_direction(self, trigger: float = ADDED_TRIGGER) -> AddedDirection:
        return AddedDirection(probes=self._added.probes(), trigger=trigger, threshold=ADDED_THRESHOLD)

    def plausibility(self, vocabulary: Vectors, *, on_scenes: bool) -> Plausibility:
        return Plausibility(
            gap=GAP,
            deviations=DEVIATIONS,
            photo_probes=self._photo.probes(),
            photo_threshold=SCENE_THRESHOLD if on_scenes else PHOTO_THRESHOLD,
            photo_trigger=SCENE_TRIGGER if on_scenes else PHOTO_TRIGGER,
            vocabulary=Vocabulary.of(vocabulary),
        )
