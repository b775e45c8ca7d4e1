"""Small copies of users' images."""

from io import BytesIO

from PIL import Image

from textblind.inputs.images import ImageSource, PixelBudget, decoding
from textblind.settings import Settings


def scaled_within(image: Image.Image, least: int, most: int) -> Image.Image:
    """Scale `image` so that its longer side is between `least` and `most`. A thin image keeps at least one pixel."""
    factor = min(max(*image.size, least), most) / max(image.size)
    width, height = (max(1, round(factor * length)) for length in image.size)
    return image.resize((width, height), reducing_gap=2)


def small_jpeg(
    source: ImageSource, side: int, settings: Settings, budget: PixelBudget, quality: int = 92
) -> tuple[bytes, tuple[int, int]]:
    """Return the image as an upright JPEG of at most `side` pixels a side, without its metadata, and its full size."""
    with decoding(source, settings, side, budget) as (image, size):
        small = scaled_within(image, 1, side)
    small.info.clear()
    small.save(file := BytesIO(), "JPEG", quality=quality)
    return file.getvalue(), size
