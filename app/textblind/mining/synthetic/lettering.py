"""Draws words as masks, in typefaces that look printed or hand-written."""

from functools import cache

import fontpkg
import numpy as np
from fontTools.ttLib import TTFont
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

from textblind.errors import InvalidInput, quoted

PRINTED = ("Arimo", "PT Serif", "Roboto Mono", "Anton")
HANDWRITTEN = ("Caveat", "Indie Flower", "Permanent Marker", "Dancing Script")
EM = 48  # pixels; words are drawn at this size, then scaled


@cache
def font(family: str) -> ImageFont.FreeTypeFont:
    # The basic layout is the same on every host; the other depends on the host's FriBiDi.
    return ImageFont.truetype(fontpkg.path(family), EM, layout_engine=ImageFont.Layout.BASIC)


@cache
def _alphabet(family: str) -> frozenset[str]:
    with TTFont(fontpkg.path(family), lazy=True) as file:
        return frozenset(map(chr, file.getBestCmap()))


def families_for(word: str) -> list[str]:
    """Return the typefaces that have all of the word's letters. Raises `InvalidInput` if none does."""
    letters = set(word + word.upper()) - {" "}
    if not (families := [family for family in PRINTED + HANDWRITTEN if letters <= _alphabet(family)]):
        raise InvalidInput(f"textblind's fonts cannot write {quoted(word)}. Use Latin, Greek or Cyrillic letters.")
    return families


def random_ink(word: str, rng: Generator) -> Image.Image:
    """Return a mask of `word` in a random typeface, weight and letter case, on two lines if it is long."""
    family = str(rng.choice(families_for(word)))
    word = [word, word, word.capitalize(), word.upper()][rng.integers(4)]
    if len(word) > 10 and " " in word:
        middle = min((i for i, letter in enumerate(word) if letter == " "), key=lambda i: abs(i - len(word) / 2))
        word = f"{word[:middle]}\n{word[middle + 1 :]}"
    mask = ink(word, font(family), weight=int(rng.choice([0, 0, 1])))
    return _unsteady(mask, rng) if family in HANDWRITTEN else mask


def ink(text: str, typeface: ImageFont.FreeTypeFont, weight: int = 0) -> Image.Image:
    """Return a greyscale mask that is white where the letters of `text` are, with a thin margin."""
    margin = EM // 8
    draw = ImageDraw.Draw(Image.new("L", (1, 1)))
    left, top, right, bottom = map(round, draw.textbbox((0, 0), text, typeface, stroke_width=weight, align="center"))
    mask = Image.new("L", (right - left + 2 * margin, bottom - top + 2 * margin))
    ImageDraw.Draw(mask).text((margin - left, margin - top), text, 255, typeface, stroke_width=weight, align="center")
    return mask


def _unsteady(mask: Image.Image, rng: Generator) -> Image.Image:
    """Shift each column up or down along a smooth random baseline."""
    pixels = np.asarray(mask)
    height, width = pixels.shape
    knots = rng.uniform(-1, 1, 2 + width // 24) * EM / 12
    drift = np.interp(np.linspace(0, len(knots) - 1, width), np.arange(len(knots)), knots).round().astype(int)
    rows = (np.arange(height)[:, None] + drift).clip(0, height - 1)
    return Image.fromarray(np.take_along_axis(pixels, rows, axis=0))
