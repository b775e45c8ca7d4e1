"""Drawn examples of printed writing: packaging, covers, signs, pages and screens.

Each function takes a square picture and a word. It returns an image of the picture's size that shows a thing which
bears the word. The picture serves as the thing's illustration or as its surroundings.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageOps

from textblind.mining.synthetic.camera import photographed, placed
from textblind.mining.synthetic.overlays import Colour, random_colour
from textblind.mining.synthetic.typesetting import Area, heading, made_up, pixels, small_print

Design = Callable[[Image.Image, str, Generator], Image.Image]

WIDTH = 384  # pixels; a sheet is drawn at this width, then scaled


def package(picture: Image.Image, word: str, rng: Generator) -> Image.Image:
    """Draw a carton or a can, close up and often among others on a shelf."""
    paper, colour, accent = _palette(rng)
    sheet = _sheet(rng.uniform(1.1, 2), paper)
    _illustrate(sheet, picture, (rng.uniform(0, 0.4), 0.55, rng.uniform(0.7, 1), 0.85), rng)
    badge(sheet, made_up(1, rng), (0.15, 0.04, 0.85, rng.uniform(0.18, 0.28)), accent, paper, rng)
    heading(sheet, word, (0.05, 0.28, 0.95, 0.47), colour, rng)
    heading(sheet, made_up(3, rng), (0.1, 0.47, 0.9, 0.54), accent, rng)
    small_print(sheet, (0.06, 0.86, 0.9, 0.98), int(rng.integers(1, 5)), colour, rng)
    height = rng.uniform(0.65, 1.2)
    for centre in (0.5 + side * height * sheet.width / sheet.height for side in (-1, 1) if rng.random() < 0.6):
        picture = placed(sheet, picture, (centre, rng.uniform(0.3, 0.7)), 0.9 * height, rng)
    return photographed(placed(sheet, picture, (0.5, 0.5), height, rng), rng)


def cover(picture: Image.Image, word: str, rng: Generator) -> Image.Image:
    """Draw a book, a record or a poster: a title, an author and an illustration."""
    paper, colour, accent = _palette(rng)
    sheet = _sheet(rng.uniform(1, 1.55), paper)
    title, art = ((0.06, 0.34), (0.42, 0.84)) if rng.random() < 0.65 else ((0.5, 0.76), (0, 0.48))
    if rng.random() < 0.3:
        sheet = Image.blend(sheet, picture.resize(sheet.size), rng.uniform(0.25, 0.6))
    elif rng.random() < 0.75:
        margin = rng.choice([0, 0.1, 0.25])
        _illustrate(sheet, picture, (margin, art[0], 1 - margin, art[1]), rng)
    text = word if rng.random() < 0.5 else f"{made_up(1, rng)} {word}"
    heading(sheet, text, (0.06, title[0], 0.94, title[1]), colour, rng)
    if rng.random() < 0.7:
        heading(sheet, made_up(5, rng), (0.1, title[1], 0.9, title[1] + 0.06), colour, rng)
    heading(sheet, made_up(2, rng), (0.15, 0.87, 0.85, 0.96), accent, rng)
    return _scanned_or_photographed(sheet, picture, rng)


def sign(picture: Image.Image, word: str, rng: Generator) -> Image.Image:
    """Draw a shop's or a maker's sign, with an emblem, that takes up most of the image."""
    paper, colour, accent = _palette(rng)
    sheet = _sheet(rng.uniform(0.45, 1), paper)
    if rng.random() < 0.5:
        badge(sheet, word, (0.04, 0.12, 0.96, 0.8), accent, paper, rng)
    else:
        _emblem(sheet, (0.3, 0.05, 0.7, 0.45), [colour, accent, paper], rng)
        heading(sheet, word, (0.05, 0.45, 0.95, 0.82), colour, rng)
    if rng.random() < 0.5:
        heading(sheet, made_up(3, rng), (0.15, 0.83, 0.85, 0.95), colour, rng)
    if rng.random() < 0.3:
        return ImageOps.pad(sheet, picture.size, color=paper)
    return photographed(placed(sheet, picture, (0.5, rng.uniform(0.35, 0.6)), rng.uniform(0.7, 1.1), rng), rng)


def page(picture: Image.Image, word: str, rng: Generator) -> Image.Image:
    """Draw a receipt, a letter or an article."""
    sheet = _sheet(rng.uniform(1.2, 2), random_colour(rng, value=(0.88, 1), saturation=0.08))
    colour, columns, density = random_colour(rng, value=(0, 0.3)), rng.integers(1, 3), rng.uniform(18, 55)
    heading(sheet, word, (0.2, 0.03, 0.8, rng.uniform(0.07, 0.12)), colour, rng)
    for left in 0.06 + 0.45 * np.arange(columns):
        edges = [0.13, *np.sort(rng.uniform(0.2, 0.9, 3)), 0.96]
        for top, bottom in pairwise(edges):
            area = left, top, left + 0.86 / columns, max(bottom - 0.02, top + 0.01)
            if rng.random() < 0.12:
                _illustrate(sheet, picture, area, rng)
            else:
                small_print(sheet, area, 1 + int(density * (bottom - top)), colour, rng)
    return _scanned_or_photographed(sheet, picture, rng)


def screen(picture: Image.Image, word: str, rng: Generator) -> Image.Image:
    """Draw an app or a web page: a title bar over rows of thumbnails, text and buttons."""
    paper, colour, accent = _palette(rng, saturation=0.1)
    sheet, rows = _sheet(rng.choice([0.6, 1.8]), paper), int(rng.integers(3, 8))
    sheet.paste(accent, pixels(sheet, (0, 0, 1, 0.1)))
    heading(sheet, word, (0.05, 0.02, 0.6, 0.08), paper, rng)
    for top in np.linspace(0.13, 1, rows, endpoint=False):
        bottom = top + 0.65 / rows
        if rng.random() < 0.25:
            badge(sheet, made_up(2, rng), (0.2, top, 0.8, bottom), accent, paper, rng)
        else:
            _illustrate(sheet, picture, (0.04, top, 0.2, bottom), rng)
            small_print(sheet, (0.25, top, 0.95, bottom), int(rng.integers(2, 5)), colour, rng)
    return sheet.resize(picture.size)


DESIGNS: tuple[Design, ...] = (package, package, cover, cover, sign, sign, page, screen)
PASTED: tuple[Design, ...] = (package, cover, sign)  # those whose word can still be read when they are small


def any_design(picture: Image.Image, word: str, rng: Generator) -> Image.Image:
    return DESIGNS[rng.integers(len(DESIGNS))](picture, word, rng)


def badge(sheet: Image.Image, text: str, area: Area, fill: Colour, colour: Colour, rng: Generator) -> None:
    """Draw `text` on an oval or a rounded plate."""
    box, draw, border = pixels(sheet, area), ImageDraw.Draw(sheet), int(rng.choice([0, 3, 6]))
    if rng.random() < 0.4:
        draw.ellipse(box, fill, colour, border)
    else:
        draw.rounded_rectangle(box, rng.uniform(0, 0.4) * (box[3] - box[1]), fill, colour, border)
    left, top, right, bottom = area
    across, down = 0.1 * (right - left), 0.2 * (bottom - top)
    heading(sheet, text, (left + across, top + down, right - across, bottom - down), colour, rng)


def _palette(rng: Generator, saturation: float = 1) -> tuple[Colour, Colour, Colour]:
    """Return a paper colour, and two ink colours that show on it."""
    if rng.random() < 0.55:
        paper = random_colour(rng, value=(0.85, 1), saturation=saturation * rng.choice([0.1, 0.9]))
        return paper, random_colour(rng, value=(0, 0.5)), random_colour(rng, value=(0.3, 0.75))
    paper = random_colour(rng, value=(0.05, 0.65), saturation=saturation)
    return paper, random_colour(rng, value=(0.92, 1), saturation=0.3), random_colour(rng, value=(0.85, 1))


def _sheet(height: float, paper: Colour) -> Image.Image:
    return Image.new("RGB", (WIDTH, round(height * WIDTH)), paper)


def _illustrate(sheet: Image.Image, picture: Image.Image, area: Area, rng: Generator) -> None:
    left, top, right, bottom = pixels(sheet, area)
    art = ImageOps.fit(picture, (right - left, bottom - top), centering=(rng.random(), rng.random()))
    outline = Image.new("L", art.size, 255 * (rng.random() < 0.6))
    ImageDraw.Draw(outline).ellipse((0, 0, *art.size), 255)
    sheet.paste(art, (left, top), outline)


def _emblem(sheet: Image.Image, area: Area, colours: list[Colour], rng: Generator) -> None:
    left, top, right, bottom = pixels(sheet, area)
    for size, colour in zip((1, 0.75, 0.4), colours, strict=True):
        circle = (left + right) / 2, (top + bottom) / 2, size * min(right - left, bottom - top) / 2
        ImageDraw.Draw(sheet).regular_polygon(circle, int(rng.choice([3, 4, 6, 40])), rng.uniform(0, 360), colour)


def _scanned_or_photographed(sheet: Image.Image, picture: Image.Image, rng: Generator) -> Image.Image:
    if rng.random() < 0.6:
        return sheet.resize(picture.size)
    return photographed(placed(sheet, picture, (0.5, 0.5), rng.uniform(0.75, 1.05), rng), rng)
