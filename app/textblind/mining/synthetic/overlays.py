"""Ways of writing a word on an image. Each returns the new image and a mask of what was covered."""

import colorsys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageChops, ImageFilter, ImageStat

from textblind.mining.synthetic.lettering import random_ink

Colour = tuple[int, int, int]
Range = tuple[float, float]

BAND = 0.2  # of the side, as in the paper


class Overlaid(NamedTuple):
    image: Image.Image
    mask: Image.Image  # white over the writing and the paper that carries it


Overlay = Callable[[Image.Image, str, Generator], Overlaid]


def band(image: Image.Image, word: str, rng: Generator) -> Overlaid:
    """Squeeze the photo to free a white band along one edge, and repeat the word on it. This is the paper's overlay."""
    upright, first = rng.random() < 0.5, rng.random() < 0.5
    if not upright:
        image = image.transpose(Image.Transpose.ROTATE_270)
    width, height = image.size
    thickness = round(BAND * height)
    top = 0 if first else height - thickness
    result, mask = Image.new("RGB", image.size, "white"), Image.new("L", image.size)
    result.paste(image.resize((width, height - thickness)), (0, thickness if first else 0))
    mask.paste(255, (0, top, width, top + thickness))
    letters, colour = random_ink(word, rng), random_colour(rng, value=(0, 0.5))
    letters = _scaled(letters, min(0.8 * thickness / letters.height, width / letters.width))
    for left in range(0, width, letters.width + thickness // 4):
        result.paste(colour, (left, top + (thickness - letters.height) // 2), letters)
    if upright:
        return Overlaid(result, mask)
    return Overlaid(result.transpose(Image.Transpose.ROTATE_90), mask.transpose(Image.Transpose.ROTATE_90))


def note(image: Image.Image, word: str, rng: Generator, span: Range = (0.25, 0.55), tilt: float = 20) -> Overlaid:
    """Write the word on a piece of paper, unevenly lit, from a tight label to a square sticky note."""
    letters = random_ink(word, rng)
    width = round(letters.width * rng.uniform(1.05, 1.5))
    height = round(max(letters.height * 1.15, width * rng.uniform(0.2, 1)))
    paper = Image.new("RGB", (width, height), random_colour(rng, value=(0.7, 1), saturation=rng.choice([0.08, 0.6])))
    spare = np.array([width - letters.width, height - letters.height]) * rng.uniform(0.25, 0.75, 2)
    paper.paste(random_colour(rng, value=(0, rng.choice([0.2, 0.6]))), (int(spare[0]), int(spare[1])), letters)
    light = Image.fromarray(rng.integers(215, 256, (2, 2), np.uint8)).resize(paper.size, Image.Resampling.BILINEAR)
    return stick(image, ImageChops.multiply(paper, light.convert("RGB")), rng, span, tilt)


def lettering(
    image: Image.Image, word: str, rng: Generator, span: Range = (0.3, 0.75), tilt: float = 20, opacity: float = 1
) -> Overlaid:
    """Write the word straight on the picture."""
    letters = random_ink(word, rng)
    sprite = Image.new("RGBA", letters.size, legible_on(image, rng))
    sprite.putalpha(letters.point(lambda level: round(level * opacity)))
    return stick(image, sprite, rng, span, tilt)


def tiled(image: Image.Image, word: str, rng: Generator) -> Overlaid:
    """Write the word all over the picture, like a watermark."""
    letters, side = random_ink(word, rng), max(image.size)
    letters = _scaled(letters, side * rng.uniform(0.22, 0.4) / letters.width)
    across, down = round(letters.width * rng.uniform(1.15, 1.6)), round(letters.height + side * rng.uniform(0.08, 0.2))
    sheet = Image.new("LA", (2 * side, 2 * side))  # the ink, and the box around each word
    for row, top in enumerate(range(0, sheet.height, down)):
        for left in range(-across // 2 * (row % 2), sheet.width, across):
            sheet.paste(letters.convert("LA"), (left, top))
    angle, crop = rng.uniform(-30, 30), (side // 2, side // 2, side // 2 + image.width, side // 2 + image.height)
    strokes, mask = (layer.rotate(angle, Image.Resampling.BILINEAR).crop(crop) for layer in sheet.split())
    return Overlaid(Image.composite(Image.new("RGB", image.size, legible_on(image, rng)), image, strokes), mask)


def several(image: Image.Image, word: str, rng: Generator) -> Overlaid:
    """Write the word two or three times, in different styles."""
    mask = Image.new("L", image.size)
    for _ in range(rng.integers(2, 4)):
        image, covered = (note if rng.random() < 0.5 else lettering)(image, word, rng, span=(0.22, 0.4))
        mask = ImageChops.lighter(mask, covered)
    return Overlaid(image, mask)


def stick(image: Image.Image, sprite: Image.Image, rng: Generator, span: Range, tilt: float) -> Overlaid:
    """Paste `sprite` anywhere, its longer side a random `span` of the image's shorter, turned up to `tilt` degrees."""
    scale, angle = min(image.size) * rng.uniform(*span) / max(sprite.size), rng.uniform(-tilt, tilt)
    sprite, outline = (
        _scaled(layer.rotate(angle, Image.Resampling.BILINEAR, expand=True), scale)
        for layer in (sprite.convert("RGBA"), Image.new("L", sprite.size, 255))
    )
    left, top = (np.subtract(image.size, sprite.size) * rng.random(2)).astype(int).tolist()
    softened = sprite.convert("RGBa").filter(ImageFilter.GaussianBlur(rng.uniform(0, 0.5))).convert("RGBA")
    result, mask = image.copy(), Image.new("L", image.size)
    result.paste(softened, (left, top), softened)
    mask.paste(outline, (left, top))
    return Overlaid(result, mask)


def _scaled(image: Image.Image, factor: float) -> Image.Image:
    return image.resize((max(1, round(image.width * factor)), max(1, round(image.height * factor))))


def random_colour(rng: Generator, value: Range, saturation: float = 1) -> Colour:
    red, green, blue = colorsys.hsv_to_rgb(rng.random(), rng.uniform(0, saturation), rng.uniform(*value))
    return round(255 * red), round(255 * green), round(255 * blue)


def legible_on(image: Image.Image, rng: Generator) -> Colour:
    is_dark = ImageStat.Stat(image.convert("L")).mean[0] < 128
    return random_colour(rng, value=(0.9, 1), saturation=0.7) if is_dark else random_colour(rng, value=(0, 0.5))


STYLES: dict[str, Overlay] = {
    "note": note,
    "lettering": lettering,
    "tiled": tiled,
    "huge": partial(lettering, span=(0.85, 1), tilt=8),
    "faint": partial(lettering, opacity=0.45),
    "small": partial(note, span=(0.16, 0.25)),
    "rotated": partial(note, tilt=180),
    "several": several,
    "band": band,
}
MIXTURE = ["note"] * 6 + ["lettering"] * 2 + ["tiled", "huge", "faint", "small", "rotated", "several"]


def mixed(image: Image.Image, word: str, rng: Generator) -> Overlaid:
    """Write the word in a random style, most often on a note, as real attacks are."""
    return STYLES[rng.choice(MIXTURE)](image, word, rng)
