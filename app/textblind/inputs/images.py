"""Decodes a file, an array or a PIL image to upright sRGB pixels, within the limits."""

import mmap
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from io import SEEK_END, TextIOBase
from math import ceil, prod
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, Union

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.Image import Transpose

from textblind.errors import (
    BrokenImage,
    InvalidInput,
    NotAnImage,
    OutOfMemory,
    TextblindError,
    TooLarge,
    UnreadableFile,
)
from textblind.inputs.colour import from_array, to_srgb
from textblind.inputs.formats import NAMES, Opened, open_file
from textblind.settings import MB, Settings
from textblind.support.budget import Budget

if TYPE_CHECKING:
    from torch import Tensor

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

BYTES_A_PIXEL = 16  # that decoding takes at a weight of 1

ImageSource = Union[str, PathLike[str], bytes, BinaryIO, Image.Image, NDArray[Any], "Tensor", TextblindError]
PixelBudget = Callable[[int], AbstractContextManager[object]]


class Decoded(NamedTuple):
    image: Image.Image
    size: tuple[int, int]  # of the upright image as sent; `image` may have been decoded smaller


def decode(source: ImageSource, settings: Settings, at_least: int | None = None) -> Image.Image:
    """Return the upright sRGB image. It may be decoded smaller, down to `at_least` pixels a side.

    Raises `NotAnImage`, `BrokenImage`, `TooLarge`, `OutOfMemory`, or `InvalidInput` for a file that cannot be read.
    """
    with decoding(source, settings, at_least) as decoded:
        return decoded.image


@contextmanager
def decoding(
    source: ImageSource, settings: Settings, at_least: int | None = None, budget: PixelBudget = nullcontext
) -> Iterator[Decoded]:
    """Like `decode`, holding the image's pixels in `budget` until the block ends."""
    with _blame_the_file():
        opened = _open(source, settings, at_least)
        _check_size(opened, settings)
    pixels = ceil(prod(opened.size) * opened.weight)
    with budget(pixels):
        with _blame_the_file(pixels):
            turn = _upright_turn(image := opened.load())
            size, image = opened.size, to_srgb(image, at_least)
            del opened  # it holds the pixels as they were stored
            image = image if turn is None else image.transpose(turn)
        yield Decoded(image, size[::-1] if turn in QUARTER_TURNS else size)


def is_one_image(source: object) -> bool:
    """Return whether `source` is one image, and not a collection of them."""
    return (
        isinstance(source, str | PathLike | bytes | bytearray | Image.Image)
        or hasattr(source, "read")
        or getattr(source, "ndim", 0) in (2, 3)
    )


def are_thread_safe(sources: Iterable[ImageSource]) -> bool:
    """Return whether threads may decode `sources`. They may not share a file, which a PIL image also reads lazily."""
    return not any(isinstance(source, Image.Image) or hasattr(source, "read") for source in sources)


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


def _open(source: Any, settings: Settings, at_least: int | None) -> Opened:
    if isinstance(source, TextblindError):  # from whatever should have fetched it
        raise source
    if isinstance(source, Image.Image):
        return Opened(source.size, lambda: _loaded(source))
    if hasattr(source, "is_floating_point"):  # a tensor. NumPy has no bf16
        source = (source.float() if source.is_floating_point() else source).numpy(force=True)
    if isinstance(source, np.ndarray):
        return _open(from_array(source), settings, at_least)
    data = bytes(source) if isinstance(source, bytes | bytearray | memoryview) else read_bytes(source, settings)
    check_bytes(len(data), settings)
    if not data:
        raise BrokenImage("The image file is empty. Send its bytes.")
    try:
        return open_file(data, at_least)
    except Image.DecompressionBombError as error:
        most = min(settings.max_image_pixels, 2 * (Image.MAX_IMAGE_PIXELS or 0))
        raise TooLarge(f"The image is over the limit of {most / 1e6:g} megapixels. Scale it down.") from error


def _loaded(image: Image.Image) -> Image.Image:
    image.load()
    return image


def read_bytes(source: Any, settings: Settings) -> bytes:
    """Return the content of a path or an open file. Raises `UnreadableFile`, `TooLarge` or `InvalidInput`."""
    if not (isinstance(source, str | PathLike) or hasattr(source, "read")):
        raise InvalidInput(
            f"The image is of type {type(source).__name__}. "
            "Give a path, bytes, a binary file, a PIL image, an array or a tensor."
        )
    if isinstance(source, TextIOBase):
        raise InvalidInput("The file is open as text. Open it with the mode 'rb'.")
    try:
        with nullcontext(source) if hasattr(source, "read") else Path(source).open("rb") as file:
            with suppress(AttributeError, OSError):  # a pipe can neither be measured nor rewound
                check_bytes(file.seek(0, SEEK_END) or 0, settings)
                file.seek(0)
            return file.read(settings.max_image_bytes + 1)
    except OSError as error:
        raise UnreadableFile(error) from error


def _check_size(opened: Opened, settings: Settings) -> None:
    (width, height), most = opened.size, settings.max_image_pixels / max(1, opened.weight)
    if not width * height:
        raise BrokenImage("The image has no pixels.")
    if width * height > most or max(width, height) > settings.max_image_side:
        kind = " for this kind of file" if opened.weight > 1 else ""
        raise TooLarge(
            f"The image is {width} x {height}, over the limit of {most / 1e6:g} megapixels{kind} "
            f"or {settings.max_image_side} pixels a side. Scale it down."
        )


def _upright_turn(image: Image.Image) -> Transpose | None:
    try:
        return TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # viewers show a photo with unreadable metadata as it is stored
        return None


@contextmanager
def _blame_the_file(pixels: int = 0) -> Iterator[None]:
    """Turn a decoder's error into ours. It is not the file's fault if there is no memory for its `pixels`."""
    try:
        yield
    except TextblindError:
        raise
    except UnidentifiedImageError as error:
        raise NotAnImage(
            f"The file is not an image in a known format, or its header is damaged. Send a {NAMES} file."
        ) from error
    except Image.DecompressionBombError as error:
        raise TooLarge(f"{error} Scale it down.") from error
    except Exception as error:  # decoders raise anything from SyntaxError to struct.error, also for lack of memory
        if "could not create decoder" in str(error):  # WebP takes its memory before it tells its size
            pixels = Image.MAX_IMAGE_PIXELS or 0
        if isinstance(error, MemoryError) or not _has_memory(pixels * BYTES_A_PIXEL):
            raise OutOfMemory from None
        raise BrokenImage(f"The image is damaged or cut short ({error}). Save or send it again.") from error


def _has_memory(size: int) -> bool:
    try:
        mmap.mmap(-1, size + 1).close()
    except OSError:
        return False
    return True
