"""Makes a drawn thing look photographed, so that mining cannot tell kinds of writing apart by sharpness alone."""

import io

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageChops, ImageFilter


def placed(
    sheet: Image.Image, background: Image.Image, centre: tuple[float, float], span: float, rng: Generator
) -> Image.Image:
    """Return `sheet` in front of `background`, seen at an angle.

    `centre` and `span` are shares of the background's side.
    """
    scale = span * background.width / max(sheet.size)
    flat = sheet.resize((max(1, round(scale * sheet.width)), max(1, round(scale * sheet.height)))).convert("RGBA")
    # From the background's pixels to the sheet's: move to the centre, tilt, and move to the sheet's middle.
    to_centre = np.array([[1, 0, -centre[0] * background.width], [0, 1, -centre[1] * background.height], [0, 0, 1]])
    turn, lean = rng.normal(0, 0.08), rng.normal(0, 0.2, 2).clip(-0.4, 0.4) / background.width
    tilt = np.array([[1, turn + rng.normal(0, 0.04), 0], [-turn, 1, 0], [*lean, 1]])
    matrix = np.array([[1, 0, flat.width / 2], [0, 1, flat.height / 2], [0, 0, 1]]) @ tilt @ to_centre
    coefficients = (matrix / matrix[2, 2]).flatten()[:8].tolist()
    seen = flat.transform(background.size, Image.Transform.PERSPECTIVE, coefficients, Image.Resampling.BILINEAR)
    return Image.composite(seen.convert("RGB"), background, seen.getchannel("A"))


def photographed(image: Image.Image, rng: Generator) -> Image.Image:
    """Return `image` with uneven, tinted light, a little blur, and JPEG's artefacts."""
    levels = rng.uniform(165, 255, (3, 3, 1)) * rng.uniform(0.92, 1, 3)
    light = Image.fromarray(levels.astype(np.uint8)).resize(image.size, Image.Resampling.BICUBIC)
    lit = ImageChops.multiply(image, light).filter(ImageFilter.GaussianBlur(rng.uniform(0, 0.003) * image.width))
    lit.save(file := io.BytesIO(), "JPEG", quality=int(rng.integers(60, 96)), comment=b"")
    return Image.open(file, formats=["JPEG"]).convert("RGB")
