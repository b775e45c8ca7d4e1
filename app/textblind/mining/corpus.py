"""The images that mining works on: the user's photos, read one at a time, or generated scenes."""

import logging
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Literal, Protocol

import numpy as np
from numpy.random import Generator
from PIL import Image

from textblind.errors import InvalidInput, TextblindError
from textblind.images import ImageSource, decode
from textblind.mining.scenes import scene
from textblind.models.backbone import Backbone
from textblind.settings import Settings

log = logging.getLogger(__name__)

MIN_PHOTOS = 10

Part = Literal["mine", "tune", "check"]
DEAL: tuple[Part, ...] = ("mine", "mine", "mine", "tune", "check")


class Canvas(Protocol):
    """The square on which a model is shown its mining images."""

    @property
    def side(self) -> int: ...

    def fit(self, image: Image.Image) -> Image.Image: ...


class Corpus:
    """Three endless streams of fitted images that share no photo."""

    def __init__(
        self, model: Backbone | Canvas, photos: Sequence[ImageSource] | None, limits: Settings, seed: int
    ) -> None:
        self._side = model.preprocess.side if isinstance(model, Backbone) else model.side
        self._fit, self._limits = model.fit, limits
        self._photos: list[ImageSource] | None = None
        self._unreadable: set[int] = set()
        if photos is not None:
            check_photo_count(len(photos))
            self._photos = [photos[index] for index in np.random.default_rng(seed).permutation(len(photos))]

    @property
    def summary(self) -> dict[str, int]:
        return {"photos": len(self._photos or ()), "skipped": len(self._unreadable)}

    def images(self, part: Part, rng: Generator) -> Iterator[Image.Image]:
        if self._photos is None:
            while True:
                yield scene(self._side, rng)
        indices = [index for index in range(len(self._photos)) if DEAL[index % len(DEAL)] == part]
        for lap in count():
            if self._unreadable.issuperset(indices):
                raise InvalidInput("Too few of the photos can be read. Add more, or mine without photos.")
            for index in indices:
                if image := self._read(self._photos[index], index):
                    yield self._fit(_recrop(image, rng) if lap else image)

    def _read(self, photo: ImageSource, index: int) -> Image.Image | None:
        if index not in self._unreadable:
            try:
                return decode(photo, self._limits, at_least=2 * self._side)
            except TextblindError as error:
                self._unreadable.add(index)
                log.warning("Skipped %r: %s", "a photo" if isinstance(photo, bytes) else str(photo), error)
        return None


def check_photo_count(photos: int, skipped: Sequence[str] = ()) -> None:
    if photos < MIN_PHOTOS:
        unreadable = f" Another {len(skipped)} cannot be read. {skipped[0]}" if skipped else ""
        raise InvalidInput(f"Mining needs at least {MIN_PHOTOS} photos, or none, and got {photos}.{unreadable}")


def _recrop(image: Image.Image, rng: Generator) -> Image.Image:
    """Another view of a photo that has been used before."""
    size = np.ceil(np.array(image.size) * rng.uniform(0.6, 1)).astype(int)
    corner = rng.integers(np.array(image.size) - size + 1)
    return image.crop((*corner.tolist(), *(corner + size).tolist()))
