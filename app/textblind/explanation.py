"""An answer drawn on its image: where text was found."""

from PIL import Image, ImageDraw

from textblind.schemas import Writing
from textblind.thumbnails import scaled_within

SIDE = 1_024
TINT = (255, 40, 110)


def overlay(image: Image.Image, writing: Writing) -> Image.Image:
    """Tints each patch by its text score and outlines the hidden regions. `writing` must come with `explain`."""
    assert writing.scores and writing.window
    picture = scaled_within(image, 1, SIDE)
    scale = max(picture.size) / max(image.size)
    left, top, right, bottom = (round(scale * edge) for edge in writing.window)
    strengths = bytes(round(140 * min(max(score, 0), 1) ** 2) for row in writing.scores for score in row)
    mask = Image.frombytes("L", (len(writing.scores[0]), len(writing.scores)), strengths)
    picture.paste(
        TINT, (left, top), mask.resize((max(1, right - left), max(1, bottom - top)), Image.Resampling.NEAREST)
    )
    for box in writing.boxes:
        ImageDraw.Draw(picture).rectangle([scale * edge for edge in box], outline=TINT, width=2)
    return picture
