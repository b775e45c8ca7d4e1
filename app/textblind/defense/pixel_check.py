"""Detects gradient attacks on the pixels: saving as JPEG changes their embedding far more than a real photo's."""

import io

from PIL import Image
from torch import Tensor

QUALITY = 50
SPREAD = 2.5  # standard deviations: 0.6% of a normal distribution lies beyond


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
