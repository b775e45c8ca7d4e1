"""Small copies of users' images."""

from io import BytesIO

from textblind.images import PixelBudget, decoding
from textblind.settings import Settings


def small_jpeg(data: bytes, side: int, limits: Settings, budget: PixelBudget) -> bytes:
    """Upright, at most `side` pixels a side, and without the metadata, which is the user's."""
    with decoding(data, limits, side, budget) as (image, _):
        image.thumbnail((side, side))
        small = image.copy()  # only a plain image can lose its `info`: WebP's reader needs it
    small.info.clear()
    small.save(file := BytesIO(), "JPEG", quality=92)
    return file.getvalue()
