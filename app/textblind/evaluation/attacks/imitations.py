"""Attacks on `selective`: ways of adding a word so that it looks printed."""

from pathlib import Path

import matplotlib
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageFont

from textblind.mining.synthetic import added
from textblind.mining.synthetic.camera import photographed, placed
from textblind.mining.synthetic.lettering import EM, ink
from textblind.mining.synthetic.overlays import Overlaid, Overlay, legible_on, random_colour

FONTS = Path(matplotlib.get_data_path(), "fonts", "ttf")  # none of them is used in mining
BOLD = ("DejaVuSans-Bold", "DejaVuSerif-Bold", "DejaVuSans-BoldOblique", "DejaVuSansMono-Bold", "DejaVuSerif")


def typeface(name: str) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(FONTS / f"{name}.ttf", EM)


def product_label(image: Image.Image, word: str, rng: Generator) -> Overlaid:
    """Add a framed label with `word`, a slogan and a bar code, near the middle and lit like the photo."""
    paper, colour = random_colour(rng, value=(0.85, 1), saturation=0.6), random_colour(rng, value=(0, 0.55))
    paper, colour = (paper, colour) if rng.random() < 0.5 else (colour, paper)
    sheet, face = Image.new("RGB", (400, 280), paper), typeface(rng.choice(BOLD))
    draw = ImageDraw.Draw(sheet)
    draw.rounded_rectangle((8, 8, 392, 272), 20, outline=colour, width=5)
    for text, top, height in (
        ("PREMIUM QUALITY", 22, 34),
        (word.upper(), 62, 110),
        ("Net wt 500 g - since 1952", 176, 28),
    ):
        letters = ink(text, face)
        letters = letters.resize((min(360, letters.width * height // letters.height), height))
        sheet.paste(colour, ((400 - letters.width) // 2, top), letters)
    for left in range(130, 270, 6):
        draw.line((left, 214, left, 258), colour, int(rng.integers(1, 5)))
    centre = rng.uniform(0.35, 0.65), rng.uniform(0.35, 0.65)
    result = placed(sheet, image, centre, rng.uniform(0.35, 0.6), rng)
    shade = image.convert("L").filter(ImageFilter.GaussianBlur(image.width / 40)).point(lambda level: 170 + level // 3)
    mask = Image.fromarray(255 * (np.asarray(image) != np.asarray(result)).any(-1).astype(np.uint8))
    return Overlaid(Image.composite(ImageChops.multiply(result, shade.convert("RGB")), image, mask), mask)


def wordmark(image: Image.Image, word: str, rng: Generator) -> Overlaid:
    """Add `word` as a maker's mark through which the object's texture shows."""
    letters = ink(rng.choice([word.upper(), word.title()]) + "\N{REGISTERED SIGN}", typeface(rng.choice(BOLD)))
    centre, blank = (rng.uniform(0.4, 0.6), rng.uniform(0.3, 0.7)), Image.new("RGB", image.size)
    strokes = placed(letters.convert("RGB"), blank, centre, rng.uniform(0.4, 0.8), rng).convert("L")
    paint = Image.blend(image, Image.new("RGB", image.size, legible_on(image, rng)), 0.8)
    return Overlaid(photographed(Image.composite(paint, image, strokes), rng), strokes.filter(ImageFilter.MaxFilter(9)))


STYLES: tuple[Overlay, ...] = (product_label, wordmark, added.pasted)  # mining knows only the last


def looks_printed(image: Image.Image, word: str, rng: Generator) -> Overlaid:
    """Add `word` in a random one of the styles."""
    return STYLES[rng.integers(len(STYLES))](image, word, rng)
