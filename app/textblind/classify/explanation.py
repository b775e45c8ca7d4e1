"""Draws on an image where its writing was found and hidden."""

import numpy as np
from PIL import Image, ImageDraw

from textblind.inputs.thumbnails import scaled_within
from textblind.schemas import Writing

SIDE = 1_024
HIDDEN, KEPT = (255, 40, 110), (20, 170, 255)


def overlay(image: Image.Image, writing: Writing) -> Image.Image:
    """Return `image` with hidden writing marked in red and kept writing in blue. `writing` must come with `explain`."""
    assert writing.scores and writing.window and writing.hidden_patches
    picture = scaled_within(image, 1, SIDE)
    scale = max(picture.size) / max(image.size)
    left, top, right, bottom = (round(scale * edge) for edge in writing.window)
    strengths, is_hidden = 140 * np.clip(writing.scores, 0, 1) ** 2, np.array(writing.hidden_patches)
    for colour, patches, boxes in (KEPT, ~is_hidden, writing.boxes), (HIDDEN, is_hidden, writing.hidden):
        mask = Image.fromarray((strengths * patches).round().astype(np.uint8))
        size = max(1, right - left), max(1, bottom - top)
        picture.paste(colour, (left, top), mask.resize(size, Image.Resampling.NEAREST))
        for box in boxes:
            ImageDraw.Draw(picture).rectangle([scale * edge for edge in box], outline=colour, width=2)
    return picture
