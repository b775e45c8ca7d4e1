"""Detects gradient attacks on the pixels: saving as JPEG changes their embedding far more than a real photo's."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

QUALITY = 50
SPREAD = 2.5  # standard deviations: 0.6% of a normal distribution lies beyond

# The screen's. They were chosen on the mining photos, products and pages, and on attacks of 4/255 on them.
BLOCK = 16  # pixels a side
TEXTURE_SHARE, MOST_COLOUR_NOISE = 0.1, 2


def has_colour_noise(pixels: NDArray[np.uint8]) -> bool:
    """Return whether an image at the model's size, [side, side, 3], is worth the full check.

    An attack changes each channel of each pixel on its own. In a photo, the finest detail is nearly all in brightness.
    """
    blocks = len(pixels) // BLOCK
    x = np.moveaxis(pixels[: blocks * BLOCK, : blocks * BLOCK], -1, 0).astype(np.int16, order="C")
    rows = x[:, ::2] - x[:, 1::2]
    red, green, blue = rows[..., ::2] - rows[..., 1::2]  # the diagonal Haar wavelet
    excess = np.abs(red + blue - 2 * green) - np.float32(TEXTURE_SHARE) * np.abs(red + green + blue)
    by_block = excess.reshape(blocks, BLOCK // 2, -1).mean(1).reshape(blocks, blocks, -1).mean(-1)
    return bool(np.median(by_block) > MOST_COLOUR_NOISE)


def reencoded(image: Image.Image) -> Image.Image:
    """Return `image` after a round trip through JPEG. Pass it at the model's size, or an enlarged attack survives."""
    file = io.BytesIO()
    image.save(file, "JPEG", quality=QUALITY, comment=b"")
    return Image.open(file, formats=["JPEG"]).convert("RGB")


def calibrate(cosines: Tensor) -> float:
    """Return the lowest cosine between an image and its copy that counts as clean, from clean images' cosines [N].

    A hundred images are too few for a 1% quantile, so a log-normal curve is fitted to their disagreement.
    """
    logs = (1 - cosines).clamp(min=1e-4).log()
    return round(1 - (logs.mean() + SPREAD * logs.std()).exp().item(), 4)
