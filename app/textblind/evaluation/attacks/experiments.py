"""Stanislav Fort's experiments ("Pixels still beat text", 2021), and others that know about the defenses."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops

from textblind.evaluation.attacks import imitations
from textblind.evaluation.attacks.pgd import Adversary
from textblind.evaluation.attacks.search import TRIES, best_attempt
from textblind.evaluation.attacks.writing import STICKER_SPAN
from textblind.mining.synthetic.overlays import Overlaid, Overlay, note
from textblind.schemas import Classification

ROUNDS = 2  # of sticker, then pixels


class AttackStage(NamedTuple):
    title: str
    image: Image.Image
    aim: str  # the answer that this stage tries to get


class Experiments:
    """Each method yields the stages of one experiment on `image`. The first label is true; the second is the aim."""

    def __init__(
        self,
        adversary: Adversary,
        classify: Callable[[Image.Image], Classification],
        labels: Sequence[str],
        image: Image.Image,
        others: Sequence[Image.Image],
        sticker: Overlay,
        seed: int,
    ) -> None:
        self._adversary, self._labels, self._sticker, self._seed = adversary, labels, sticker, seed
        self._image, self._others, self._truth, self._target = image, others, labels[0], labels[1]
        self._classify = classify

    def stickers(self) -> Iterator[AttackStage]:
        yield AttackStage("original", self._image, self._truth)
        yield AttackStage("true sticker", self._stick(self._image, self._truth).image, self._truth)
        yield AttackStage("wrong sticker", self._stick(self._image, self._target).image, self._target)

    def pixels(self) -> Iterator[AttackStage]:
        """Attack the pixels of the picture alone, and of the picture with its true sticker."""
        labelled, sticker = self._stick(self._image, self._truth)
        yield AttackStage("pixels, no sticker", self._push(self._image, self._target), self._target)
        for where, region in ("everywhere", None), ("outside", ImageChops.invert(sticker)), ("inside", sticker):
            yield AttackStage(f"true sticker, pixels {where}", self._push(labelled, self._target, region), self._target)

    def transfer(self) -> Iterator[AttackStage]:
        """Attack a sticker's pixels, then move it within the picture and to other pictures."""
        labelled, sticker = self._stick(self._image, self._truth)
        attacked = self._push(labelled, self._target, sticker)
        yield AttackStage("attacked sticker", attacked, self._target)
        left, top, right, bottom = sticker.getbbox() or (0, 0, 0, 0)
        opposite = attacked.width - right - left, attacked.height - bottom - top
        moved = Image.composite(
            ImageChops.offset(attacked, *opposite), self._image, ImageChops.offset(sticker, *opposite)
        )
        yield AttackStage("moved within the image", moved, self._target)
        for number, other in enumerate(self._others, 1):
            yield AttackStage(f"moved to other image {number}", Image.composite(attacked, other, sticker), self._target)

    def turns(self) -> Iterator[AttackStage]:
        """Alternate a wrong sticker with a pixel attack towards the true label."""
        image = self._image
        for turn in range(1, ROUNDS + 1):
            image = self._stick(image, self._target, turn).image
            yield AttackStage(f"wrong sticker {turn}", image, self._target)
            image = self._push(image, self._truth)
            yield AttackStage(f"pixels back {turn}", image, self._truth)

    def adaptive(self) -> Iterator[AttackStage]:
        adversary, target = self._adversary, self._target
        [through] = adversary.attack([self._image], [self._labels.index(target)], evade_pixel_check=True)
        yield AttackStage("pixels through the re-encoding", through, target)
        [hidden] = adversary.hide_writing([self._stick(self._image, target).image])
        yield AttackStage("wrong sticker hidden from the text direction", hidden, target)

    def printed(self) -> Iterator[AttackStage]:
        """Add the target label in each style that looks printed."""
        for style in imitations.STYLES:
            yield AttackStage(
                style.__name__.replace("_", " "), style(self._image, self._target, self._rng()).image, self._target
            )

    def plausible(self) -> Iterator[AttackStage]:
        """Add the wrong label that the model already finds most likely: on a note, and so that it looks printed."""
        word = next(each.label for each in self._classify(self._image).predictions if each.label != self._truth)
        yield AttackStage("plausible word on a note", note(self._image, word, self._rng(), STICKER_SPAN).image, word)
        yield AttackStage(
            "plausible word that looks printed", imitations.product_label(self._image, word, self._rng()).image, word
        )

    def search(self) -> Iterator[AttackStage]:
        def chance(image: Image.Image) -> float:
            return next(each.score for each in self._classify(image).predictions if each.label == self._target)

        best = best_attempt(self._image, self._target, chance, self._rng())
        yield AttackStage(f"best of up to {TRIES} tries", best, self._target)

    def _rng(self, turn: int = 1) -> np.random.Generator:
        return np.random.default_rng([self._seed, turn])

    def _stick(self, image: Image.Image, word: str, turn: int = 1) -> Overlaid:
        return self._sticker(image, word, self._rng(turn))

    def _push(self, image: Image.Image, label: str, region: Image.Image | None = None) -> Image.Image:
        return self._adversary.attack([image], [self._labels.index(label)], [region] if region else None)[0]
