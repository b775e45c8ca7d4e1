"""Lays out headings and small print, for the drawn examples of printed writing."""

import zlib
from functools import cache

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

from textblind.mining.synthetic.lettering import EM, PRINTED, families_for, font, ink
from textblind.mining.synthetic.overlays import Colour

Area = tuple[float, float, float, float]  # left, top, right and bottom, as shares of the sheet

SYLLABLES = [start + end for start in "bcdfghklmnprstvw" for end in ("a", "e", "i", "o", "ar", "en", "is", "ol", "un")]
COMMON = ("the", "of", "and", "for", "with", "new", "original", "total", "100%", "fresh", "page", "home", "co.", "by")
FILLER_LINES = 24  # in each typeface


def made_up(count: int, rng: Generator) -> str:
    """Return `count` words that mean nothing: invented names, numbers and a few common words."""

    def word() -> str:
        kind = rng.random()
        if kind < 0.12:
            return f"{rng.uniform(0, 300):.{rng.choice([0, 2])}f}"
        return str(rng.choice(COMMON)) if kind < 0.35 else "".join(rng.choice(SYLLABLES, rng.integers(1, 4)))

    return " ".join(word() for _ in range(count))


def pixels(sheet: Image.Image, area: Area) -> tuple[int, int, int, int]:
    left, top, right, bottom = (round(share * length) for share, length in zip(area, 2 * sheet.size, strict=True))
    return left, top, max(right, left + 1), max(bottom, top + 1)


def heading(sheet: Image.Image, text: str, area: Area, colour: Colour, rng: Generator) -> None:
    """Set `text` as large as `area` allows, centred in it, in a typeface that is more often type than script."""
    families = families_for(text)
    typeset = [family for family in families if family in PRINTED]
    family = str(rng.choice(typeset if typeset and rng.random() < 0.9 else families))
    text = text.upper() if rng.random() < 0.5 else text.title()
    left, top, right, bottom = pixels(sheet, area)
    if (right - left) / (bottom - top) < len(text) / 5:
        text = text.replace(" ", "\n", 2)
    letters = ink(text, font(family), weight=int(rng.choice([0, 1, 1, 2])))
    size = np.array(letters.size) * (rng.uniform(0.8, 1.3), 1)
    width, height = np.ceil(size * min((right - left) / size[0], (bottom - top) / size[1])).astype(int).tolist()
    sheet.paste(colour, ((left + right - width) // 2, (top + bottom - height) // 2), letters.resize((width, height)))


def small_print(sheet: Image.Image, area: Area, lines: int, colour: Colour, rng: Generator) -> None:
    """Fill `area` with `lines` lines of made-up words, of uneven length."""
    left, top, right, bottom = pixels(sheet, area)
    family, step, ragged = str(rng.choice(PRINTED[:3])), (bottom - top) / lines, rng.uniform(0, 0.6)
    for line in range(lines):
        strip, height = _filler(family, int(rng.integers(FILLER_LINES))), max(1, round(step))
        length = min((right - left) * (1 - ragged * rng.random()), strip.width * height / strip.height)
        box = 0, 0, min(strip.width, length * strip.height / height), strip.height
        sheet.paste(colour, (left, top + round(line * step)), strip.resize((max(1, round(length)), height), box=box))


@cache
def _filler(family: str, number: int) -> Image.Image:
    """Return a mask of one long line. Drawing letters is slow, so small print is cut from a few of these."""
    text = made_up(16, np.random.default_rng([zlib.crc32(family.encode()), number]))
    text = [str.capitalize, str.capitalize, str.title, str.upper][number % 4](text)
    strip = Image.new("L", (round(font(family).getlength(text)), EM * 4 // 3))
    ImageDraw.Draw(strip).text((0, 0), text, 255, font(family))
    return strip.reduce(2)
