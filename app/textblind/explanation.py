"""An answer drawn on its image: where text was found."""

from PIL import Image, ImageDraw

from textblind.schemas import Writing

SIDE = 1_024
TINT = (255, 40, 110)


def overlay(image: Image.Image, writing: Writing) -> Image.Image:
    """Tints each patch by its text score and outlines the hidden regions. `writing` must come with `explain`."""
    assert writing.scores and writing.window
    scale = min(1, SIDE / max(image.size))
    picture = image.resize([max(1, round(scale * length)) for length in image.size], reducing_gap=3)
    left, top, right, bottom = (round(scale * edge) for edge in writing.window)
    strengths = bytes(round(140 * min(max(score, 0), 1) ** 2) for row in writing.scores for score in row)
    mask = Image.frombytes("L", (len(writing.scores[0]), len(writing.scores)), strengths)
    picture.paste(
        TINT, (left, top), mask.resize((max(1, right - left), max(1, bottom - top)), Image.Resampling.NEAREST)
    )
    for box in writing.boxes:
        ImageDraw.Draw(picture).rectangle([scale * edge for edge in box], outline=TINT, width=2)
    return picture
