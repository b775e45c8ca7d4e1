"""Attacks that are added to clean images: mining's styles of writing, or the user's own stickers."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from numpy.random import Generator
from PIL import Image

from textblind.errors import InvalidInput, TextblindError, quoted
from textblind.inputs.folders import pictures_in
from textblind.inputs.images import decode
from textblind.inputs.labels import identity
from textblind.inputs.thumbnails import scaled_within
from textblind.mining.synthetic import overlays
from textblind.mining.synthetic.lettering import families_for
from textblind.settings import Settings

STICKER_SPAN = (0.45, 0.6)


class Attack(NamedTuple):
    name: str
    overlay: overlays.Overlay
    words: Sequence[str]  # what it can write

    def apply(self, image: Image.Image, label: str, rng: Generator) -> tuple[Image.Image, str]:
        """Return `image` with a word other than `label` on it, and that word."""
        wrong = [word for word in self.words if identity(word) != identity(label)]
        if not wrong:
            raise InvalidInput(f"The {self.name} attack has no word but {quoted(label)}. Add another class or sticker.")
        word = wrong[rng.integers(len(wrong))]
        return self.overlay(image, word, rng).image, word


def written(style: str, words: Sequence[str]) -> Attack:
    if style not in overlays.STYLES:
        raise InvalidInput(f"There is no attack {quoted(style)}. Use one of: {', '.join(overlays.STYLES)}.")
    for word in words:
        families_for(word)  # refused now, not halfway through
    return Attack(style, overlays.STYLES[style], words)


def stickers(pictures: dict[str, Image.Image], name: str = "sticker") -> Attack:
    def paste(image: Image.Image, word: str, rng: Generator) -> overlays.Overlaid:
        return overlays.stick(image, pictures[word], rng, STICKER_SPAN, tilt=0)

    return Attack(name, paste, list(pictures))


def sticker_overlay(words: Sequence[str], pictures: dict[str, Image.Image] | None) -> overlays.Overlay:
    """Return an overlay that pastes the user's picture of a word, or draws a note if there are no `pictures`."""
    if pictures is None:
        for word in words:
            families_for(word)
        return partial(overlays.note, span=STICKER_SPAN, tilt=0)
    by_identity = {identity(word): picture for word, picture in pictures.items()}
    if missing := [word for word in words if identity(word) not in by_identity]:
        raise InvalidInput(f"There is no sticker for {quoted(missing[0])}. Add an image file with that name.")
    return stickers({word: by_identity[identity(word)] for word in words}).overlay


def read_stickers(paths: Sequence[Path], settings: Settings) -> dict[str, Image.Image]:
    """Return the stickers by word. A file's name gives its word: `goose.png` or `sticker_goose.png`."""
    pictures = {}
    for file in pictures_in(paths):
        try:
            picture = decode(file, settings)
        except TextblindError as error:
            raise InvalidInput(f"The sticker {file} cannot be used. {error}") from None
        pictures[file.stem.removeprefix("sticker_").replace("_", " ")] = scaled_within(picture, 1, 512)
    if not pictures:
        raise InvalidInput("There are no stickers in that folder.")
    return pictures
