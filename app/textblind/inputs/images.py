"""Decodes a path, bytes or a PIL image to upright RGB pixels."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from io import BytesIO
from math import ceil
from os import PathLike
from pathlib import Path
from traceback import clear_frames
from typing import NamedTuple

import numpy as np
import pi_heif
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.Image import Transpose

from textblind.errors import BrokenImage, InvalidInput, NotAnImage, TextblindError, TooLarge
from textblind.settings import MB, Settings
from textblind.support.budget import Budget

pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)

# MPO opens as JPEG. EPS is left out because Pillow hands it to Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")

# By EXIF orientation. ImageOps.exif_transpose would also rewrite the metadata, which fails on some cameras' files.
TURNS = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_270,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_90,
}
QUARTER_TURNS = [TURNS[orientation] for orientation in (5, 6, 7, 8)]

MOST_HEIF_BOXES = 16  # a photo has about three at the top level

ImageSource = str | PathLike[str] | bytes | Image.Image
PixelBudget = Callable[[int], AbstractContextManager[object]]


class Decoded(NamedTuple):
    image: Image.Image
    size: tuple[int, int]  # of the upright image as sent; `image` may have been decoded smaller


def decode(source: ImageSource, settings: Settings, at_least: int | None = None) -> Image.Image:
    """Return the upright RGB image. A JPEG may be decoded smaller, down to `at_least` pixels a side.

    Raises `NotAnImage`, `BrokenImage`, `TooLarge`, or `InvalidInput` for a file that cannot be read.
    """
    with decoding(source, settings, at_least) as decoded:
        return decoded.image


@contextmanager
def decoding(
    source: ImageSource, settings: Settings, at_least: int | None = None, budget: PixelBudget = nullcontext
) -> Iterator[Decoded]:
    """Like `decode`, holding the image's pixels in `budget` until the block ends."""
    with _blame_the_file():
        image = source if isinstance(source, Image.Image) else _open(source, settings)
        width, height = image.size
        _check_size(width, height, settings)
        if at_least and image is not source:
            image.draft("RGB", (at_least, at_least))
    with budget(image.width * image.height):
        with _blame_the_file():
            _load(image, ours=image is not source)
            turn = _upright_turn(image)
            rgb = _to_rgb(image) if turn is None else _to_rgb(image).transpose(turn)
        if turn in QUARTER_TURNS:
            width, height = height, width
        yield Decoded(rgb, (width, height))


def are_thread_safe(sources: Iterable[ImageSource]) -> bool:
    """Return whether threads may decode `sources`. They may not share a PIL image, which reads lazily from one file."""
    return not any(isinstance(source, Image.Image) for source in sources)


def pixel_budget(settings: Settings) -> PixelBudget:
    """Return a limit on the pixels that threads decode at the same time."""
    return Budget(settings.max_pixels_in_flight, "pixels being decoded").wait_for


def check_bytes(count: int, settings: Settings) -> None:
    if count > settings.max_image_bytes:
        raise TooLarge(f"The image is over the limit of {settings.max_image_bytes / MB:g} MB. Send a smaller file.")


def share_limit_with_pillow(settings: Settings) -> None:
    """Set Pillow's process-wide limit on pixels from `settings`.

    Pillow's limit would override a higher one, and only it acts before a GIF's canvas is allocated.
    """
    # It refuses at twice this value. It also guards crops, which a very low limit would break.
    Image.MAX_IMAGE_PIXELS = ceil(max(settings.max_image_pixels, 4096**2) / 2)


def _open(source: str | PathLike[str] | bytes, settings: Settings) -> Image.Image:
    if not isinstance(source, str | PathLike | bytes | bytearray):
        raise InvalidInput(f"The image is of type {type(source).__name__}. Give a path, bytes or a PIL image.")
    data = source if isinstance(source, bytes | bytearray) else _read(Path(source), settings)
    check_bytes(len(data), settings)
    if not data:
        raise BrokenImage("The image file is empty. Send its bytes.")
    _check_heif_is_whole(data)
    try:
        return Image.open(BytesIO(data), formats=FORMATS)
    except Image.DecompressionBombError as error:
        most = min(settings.max_image_pixels, 2 * (Image.MAX_IMAGE_PIXELS or 0))
        raise TooLarge(f"The image is over the limit of {most / 1e6:g} megapixels. Scale it down.") from error


def _check_heif_is_whole(data: bytes | bytearray) -> None:
    """Raise `BrokenImage` if a HEIF or AVIF file is cut short.

    libheif paints a cut-off photo's missing tiles green and reports nothing. AVIF has the same container.
    """
    if data[4:8] != b"ftyp":
        return
    start = 0
    for _ in range(MOST_HEIF_BOXES):
        size, kind = int.from_bytes(data[start : start + 4]), data[start + 4 : start + 8]
        start += int.from_bytes(data[start + 8 : start + 16]) if size == 1 else size
        if start > len(data) and kind in (b"meta", b"mdat"):  # phones append other data, which may be anything
            raise BrokenImage("The image is cut short. Save or send it again.")


def _read(path: Path, settings: Settings) -> bytes:
    try:
        check_bytes(path.stat().st_size, settings)
        with path.open("rb") as file:
            return file.read(settings.max_image_bytes + 1)  # a pipe has no size to check first
    except OSError as error:
        raise InvalidInput(f"The file cannot be read: {error.strerror}.") from error


def _check_size(width: int, height: int, settings: Settings) -> None:
    if not width * height:
        raise BrokenImage("The image has no pixels.")
    if width * height > settings.max_image_pixels or max(width, height) > settings.max_image_side:
        raise TooLarge(
            f"The image is {width} x {height}, over the limit of {settings.max_image_pixels / 1e6:g} megapixels "
            f"or {settings.max_image_side} pixels a side. Scale it down."
        )


def _load(image: Image.Image, *, ours: bool) -> None:
    try:
        image.load()
    except Exception as error:
        # A batch keeps its errors, and each one's traceback would keep a half-decoded image outside the pixel budget.
        clear_frames(error.__traceback__)
        if ours:
            image.close()
        raise


def _upright_turn(image: Image.Image) -> Transpose | None:
    try:
        return TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # viewers show a photo with unreadable metadata as it is stored
        return None


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _to_8_bits(image)
    if image.has_transparency_data:
        rgba = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(rgba, mask=rgba)
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Scale a 16-bit, 32-bit or float image to 8 bits. Pillow's own conversion would clip it to white."""
    values = np.asarray(image)
    if image.mode.startswith("I;16"):
        grey = (values >> 8).astype(np.uint8)
    else:  # signed, 32-bit and float images have no agreed white
        scaled = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
        scaled -= scaled.min()
        scaled *= 255 / (scaled.max() or 1)
        grey = scaled.round(out=scaled).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


@contextmanager
def _blame_the_file() -> Iterator[None]:
    try:
        yield
    except (TextblindError, MemoryError):
        raise
    except UnidentifiedImageError as error:
        raise NotAnImage(
            f"The file is not an image in a known format, or its header is damaged. Send one of {', '.join(FORMATS)}."
        ) from error
    except Image.DecompressionBombError as error:
        raise TooLarge(f"{error} Scale it down.") from error
    except Exception as error:  # decoders raise anything from SyntaxError to struct.error
        raise BrokenImage(f"The image is damaged or cut short ({error}). Save or send it again.") from error
