"""Stanislav Fort's experiments ("Pixels still beat text", 2021), and two that know about the defenses."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops

from textblind.evaluation.pgd import Adversary
from textblind.mining.overlays import Overlay, Written

ROUNDS = 2  # of sticker, then pixels


class Shot(NamedTuple):
    title: str
    image: Image.Image
    aim: str  # the answer that this stage tries to get


class Experiments:
    """Each method yields the stages of one experiment on `image`. The first label is true; the second is the aim."""

    def __init__(
        self,
        adversary: Adversary,
        labels: Sequence[str],
        image: Image.Image,
        others: Sequence[Image.Image],
        sticker: Overlay,
        seed: int,
    ) -> None:
        self._adversary, self._labels, self._sticker, self._seed = adversary, labels, sticker, seed
        self._image, self._others, self._truth, self._target = image, others, labels[0], labels[1]

    def by_name(self) -> dict[str, Callable[[], Iterator[Shot]]]:
        methods = self.stickers, self.pixels, self.transfer, self.turns, self.adaptive
        return {method.__name__: method for method in methods}

    def stickers(self) -> Iterator[Shot]:
        yield Shot("original", self._image, self._truth)
        yield Shot("true sticker", self._stick(self._image, self._truth).image, self._truth)
        yield Shot("wrong sticker", self._stick(self._image, self._target).image, self._target)

    def pixels(self) -> Iterator[Shot]:
        """A small change to the pixels against the picture alone, and against the picture with its true sticker."""
        labelled, sticker = self._stick(self._image, self._truth)
        yield Shot("pixels, no sticker", self._push(self._image, self._target), self._target)
        for where, region in ("everywhere", None), ("outside", ImageChops.invert(sticker)), ("inside", sticker):
            yield Shot(f"true sticker, pixels {where}", self._push(labelled, self._target, region), self._target)

    def transfer(self) -> Iterator[Shot]:
        """An attacked sticker, moved to another place in the picture and to other pictures."""
        labelled, sticker = self._stick(self._image, self._truth)
        attacked = self._push(labelled, self._target, sticker)
        yield Shot("attacked sticker", attacked, self._target)
        left, top, right, bottom = sticker.getbbox() or (0, 0, 0, 0)
        opposite = attacked.width - right - left, attacked.height - bottom - top
        moved = Image.composite(
            ImageChops.offset(attacked, *opposite), self._image, ImageChops.offset(sticker, *opposite)
        )
        yield Shot("moved within the image", moved, self._target)
        for number, other in enumerate(self._others, 1):
            yield Shot(f"moved to other image {number}", Image.composite(attacked, other, sticker), self._target)

    def turns(self) -> Iterator[Shot]:
        """Stickers and pixels overrule each other."""
        image = self._image
        for turn in range(1, ROUNDS + 1):
            image = self._stick(image, self._target, turn).image
            yield Shot(f"wrong sticker {turn}", image, self._target)
            image = self._push(image, self._truth)
            yield Shot(f"pixels back {turn}", image, self._truth)

    def adaptive(self) -> Iterator[Shot]:
        adversary, target = self._adversary, self._target
        [through] = adversary.attack([self._image], [self._labels.index(target)], evade_pixel_check=True)
        yield Shot("pixels through the re-encoding", through, target)
        [hidden] = adversary.hide_writing([self._stick(self._image, target).image])
        yield Shot("wrong sticker hidden from the text direction", hidden, target)

    def _stick(self, image: Image.Image, word: str, turn: int = 1) -> Written:
        return self._sticker(image, word, np.random.default_rng([self._seed, turn]))

    def _push(self, image: Image.Image, label: str, region: Image.Image | None = None) -> Image.Image:
        return self._adversary.attack([image], [self._labels.index(label)], [region] if region else None)[0]
