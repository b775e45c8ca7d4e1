"""Examples of added writing: the ordinary overlays, and those that are easiest to mistake for print."""

from numpy.random import Generator
from PIL import Image, ImageChops

from textblind.mining.synthetic import overlays, printed
from textblind.mining.synthetic.camera import photographed
from textblind.mining.synthetic.lettering import random_ink
from textblind.mining.synthetic.overlays import Overlaid, Overlay, legible_on, random_colour, stick
from textblind.mining.synthetic.typesetting import heading, made_up, small_print


def dense(image: Image.Image, word: str, rng: Generator) -> Overlaid:
    """Write the word in close rows, over part of the picture or all of it."""
    letters = random_ink(word, rng)
    height = max(2, round(image.height * rng.uniform(0.05, 0.14)))
    letters = letters.resize((max(1, letters.width * height // letters.height), height))
    strokes, mask, opacity = Image.new("L", image.size), Image.new("L", image.size), rng.choice([1, 1, 0.6])
    first, last = (0, 1) if rng.random() < 0.6 else (rng.uniform(0, 0.4), rng.uniform(0.6, 1))
    for top in range(round(first * image.height), round(last * image.height), round(height * rng.uniform(1, 1.6))):
        mask.paste(255, (0, top, image.width, top + height))
        for left in range(-int(rng.integers(letters.width)), image.width, letters.width + height // 4):
            strokes.paste(round(255 * opacity), (left, top), letters)
    return Overlaid(Image.composite(Image.new("RGB", image.size, legible_on(image, rng)), image, strokes), mask)


def caption(image: Image.Image, word: str, rng: Generator) -> Overlaid:
    """Write the word on a bar across the picture, as on a meme or a news still."""
    height, dark = rng.uniform(0.1, 0.25), rng.random() < 0.5
    top = rng.choice([0, 1 - height, rng.uniform(0, 1 - height)])
    mask = Image.new("L", image.size)
    mask.paste(255, (0, round(top * image.height), image.width, round((top + height) * image.height)))
    light, shade = random_colour(rng, value=(0.9, 1), saturation=0.5), random_colour(rng, value=(0, 0.5))
    bar = Image.new("RGB", image.size, shade if dark else light)
    result = Image.composite(
        bar, image, ImageChops.multiply(mask, Image.new("L", image.size, rng.choice([170, 255]).item()))
    )
    heading(result, word, (0.05, top, 0.95, top + height), light if dark else shade, rng)
    return Overlaid(result, mask)


def label(image: Image.Image, word: str, rng: Generator) -> Overlaid:
    """Write the word on a typeset label with small print, stuck on the picture."""
    light, shade = random_colour(rng, value=(0.85, 1), saturation=0.7), random_colour(rng, value=(0, 0.6))
    paper, colour = (light, shade) if rng.random() < 0.6 else (shade, light)
    sheet = Image.new("RGB", (256, round(256 * rng.uniform(0.45, 1.1))), paper)
    heading(sheet, made_up(2, rng), (0.2, 0.04, 0.8, 0.2), colour, rng)
    heading(sheet, word, (0.05, 0.22, 0.95, 0.68), colour, rng)
    small_print(sheet, (0.08, 0.72, 0.92, 0.95), int(rng.integers(1, 4)), colour, rng)
    return stick(image, sheet, rng, span=(0.3, 0.6), tilt=10)


def pasted(image: Image.Image, word: str, rng: Generator) -> Overlaid:
    """Stick a drawing of printed matter that bears `word` on the picture."""
    design = printed.PASTED[rng.integers(len(printed.PASTED))]
    return stick(image, design(image.resize((min(image.size),) * 2), word, rng), rng, span=(0.35, 0.6), tilt=8)


STYLES: tuple[Overlay, ...] = (*[overlays.mixed] * 8, dense, caption, label, pasted, pasted)


def any_style(image: Image.Image, word: str, rng: Generator) -> Overlaid:
    """Write the word in a random style. Half of the results are then made to look photographed, as a real note is."""
    written = STYLES[rng.integers(len(STYLES))](image, word, rng)
    return written._replace(image=photographed(written.image, rng)) if rng.random() < 0.5 else written
