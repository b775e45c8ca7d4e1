"""A gradient-made change to the pixels is fragile: it does not survive JPEG, and a real photo's meaning does."""

import io

from PIL import Image
from torch import Tensor

QUALITY = 50
SPREAD = 2.5  # standard deviations: 0.6% of a normal distribution lies beyond


def reencoded(image: Image.Image) -> Image.Image:
    """Of the image as the model sees it, so that sending an enlarged attack does not help it survive."""
    file = io.BytesIO()
    image.save(file, "JPEG", quality=QUALITY, comment=b"")
    return Image.open(file, formats=["JPEG"]).convert("RGB")


def calibrate(cosines: Tensor) -> float:
    """The least agreement between an image and its copy that counts as clean, from clean images' cosines [N].

    A hundred images are too few for a 1% quantile, so a log-normal curve is fitted to their disagreement.
    """
    logs = (1 - cosines).clamp(min=1e-4).log()
    return round(1 - (logs.mean() + SPREAD * logs.std()).exp().item(), 4)
