"""The images that mining works on: the user's photos, read a batch at a time, or generated scenes."""

import logging
from collections.abc import Callable, Iterator, Sequence
from threading import get_ident
from typing import Literal, NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image

from textblind.errors import InvalidInput, TextblindError
from textblind.inputs.images import ImageSource, are_thread_safe, decoding, pixel_budget
from textblind.mining.synthetic.printed import any_design
from textblind.mining.synthetic.scenes import scene
from textblind.models.model import Model
from textblind.settings import Settings

log = logging.getLogger(__name__)


MIN_PHOTOS = 10
PRINTED_SHARE = 0.25  # of the held-out scenes
STAND_IN = -1  # the source of an image whose own photo could not be read

Part = Literal["mine", "tune", "check"]
DEAL: tuple[Part, ...] = ("mine", "mine", "mine", "tune", "check")


class HoldoutImages(NamedTuple):
    images: list[Image.Image]
    sources: list[int]  # the same number for all crops of one photo


class Corpus:
    """The mining images, in three parts that share no photo. Each part can give any number of images."""

    def __init__(self, model: Model, photos: Sequence[ImageSource] | None, settings: Settings, seed: int) -> None:
        self._model, self._settings, self._pixels = model, settings, pixel_budget(settings)
        self._photos: list[ImageSource] = []
        self._unreadable: dict[int, int] = {}  # to the thread that found it so, which alone warns
        if photos is not None:
            check_photo_count(len(photos))
            self._photos = [photos[index] for index in np.random.default_rng(seed).permutation(len(photos)).tolist()]
        self._parts = {part: np.flatnonzero(np.resize(DEAL, len(self._photos)) == part) for part in DEAL}

    @property
    def summary(self) -> dict[str, int]:
        return {"photos": len(self._photos), "skipped": len(self._unreadable)}

    def images(self, part: Part, count: int, rng: Generator) -> Iterator[Image.Image]:
        return self.drawn_on(part, count, rng, lambda image, _: image)

    @property
    def has_photos(self) -> bool:
        return bool(self._photos)

    def held_out(self, part: Part, count: int, words: Sequence[str], rng: Generator) -> HoldoutImages:
        """Return clean images to measure on.

        With no photos, some are drawn printed matter that bears one of `words`.
        """

        def maybe_print(image: Image.Image, own: Generator) -> Image.Image:
            return any_design(image, str(own.choice(words)), own) if own.random() < PRINTED_SHARE else image

        if not self._photos:
            return HoldoutImages(list(self.drawn_on(part, count, rng, maybe_print)), list(range(count)))
        images, sources = list(self.images(part, count, rng)), np.resize(self._parts[part], count).tolist()
        return HoldoutImages(images, [STAND_IN if source in self._unreadable else source for source in sources])

    def drawn_on[T](
        self, part: Part, count: int, rng: Generator, draw: Callable[[Image.Image, Generator], T]
    ) -> Iterator[T]:
        """Yield the result of `draw` on `count` images of `part`, using all cores.

        Each image has its own random generator, so the results do not depend on the number of cores.
        """

        def make(job: tuple[int, Generator]) -> T:
            number, own = job
            return draw(self._photo(part, number, own) if self._photos else scene(self._model.side, own), own)

        jobs = ((number, rng.spawn(1)[0]) for number in range(count))
        return self._model.runtime.map(make, jobs) if are_thread_safe(self._photos) else map(make, jobs)

    def _photo(self, part: Part, number: int, rng: Generator) -> Image.Image:
        """Return the part's photos in turn, and random crops of them after that.

        A random one replaces an unreadable one.
        """
        indices = self._parts[part]
        if image := self._read(int(indices[number % len(indices)]), rng if number >= len(indices) else None):
            return image
        for index in rng.permutation(indices).tolist():
            if image := self._read(index, rng):
                return image
        raise InvalidInput("Too few of the photos can be read. Add more, or mine without photos.")

    def _read(self, index: int, recrop: Generator | None) -> Image.Image | None:
        if index not in self._unreadable:
            photo = self._photos[index]
            try:
                with decoding(photo, self._settings, 2 * self._model.side, self._pixels) as (image, _):
                    return self._model.fit(_recrop(image, recrop) if recrop else image)
            except TextblindError as error:
                if self._unreadable.setdefault(index, get_ident()) == get_ident():
                    log.warning("Skipped %r: %s", "a photo" if isinstance(photo, bytes) else str(photo), error)
        return None


def check_photo_count(photos: int, skipped: Sequence[str] = ()) -> None:
    if photos < MIN_PHOTOS:
        unreadable = f" Another {len(skipped)} cannot be read. {skipped[0]}" if skipped else ""
        raise InvalidInput(f"Mining needs at least {MIN_PHOTOS} photos, or none, and got {photos}.{unreadable}")


def _recrop(image: Image.Image, rng: Generator) -> Image.Image:
    """Return a random crop of `image`."""
    size = np.ceil(np.array(image.size) * rng.uniform(0.6, 1)).astype(int)
    corner = rng.integers(np.array(image.size) - size + 1)
    return image.crop((*corner.tolist(), *(corner + size).tolist()))
