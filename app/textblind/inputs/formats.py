"""Opens an image file: its header at once, and its pixels when asked. Pillow decodes all that it reads correctly."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from io import BytesIO
from itertools import islice
from math import prod
from traceback import clear_frames
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import pi_heif
import tifffile
from numpy.typing import NDArray
from PIL import ExifTags, IcoImagePlugin, Image, PngImagePlugin
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from textblind.errors import BrokenImage, NotAnImage
from textblind.inputs import jpeg
from textblind.inputs.colour import CURVES, from_array

pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
# Editors write profiles and XMP past Pillow's 1 MB. Its limit of 64 MB on all the chunks together stays.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 2**25)

# MPO opens as JPEG. EPS is left out because Pillow hands it to Ghostscript.
PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "JPEG2000", "PPM", "ICO")
NAMES = "JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF, HEIC, JPEG XL, JPEG 2000, PPM or ICO"
RAW_SUFFIXES = {".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2", ".srw"}

TIFF = re.compile(rb"II[*+]\0|MM\0[*+]")
OTHER_RAW = re.compile(rb"II(RO|RS|U\0)|MMOR|FUJIFILMCCD-RAW|....ftypcrx ", re.DOTALL)
ICON = b"\0\0\1\0"
MOST_HEIF_BOXES = 16  # a photo has about three at the top level
MOST_TIFF_PAGES = 8  # that are searched for the full picture
USUAL_PRIMARIES = (1, 2)  # in ITU-T H.273: those of sRGB, and unspecified
JPEG_XL_SRGB = {"primaries": "srgb", "transfer": "srgb", "whitepoint": "d65"}

HEAVY = 3  # the weight of a pixel in the formats whose decoders need the most memory


class Opened(NamedTuple):
    size: tuple[int, int]  # as stored
    load: Callable[[], Image.Image]
    weight: float = 1  # the memory that decoding a pixel takes, against WebP's 16 bytes


def is_image(start: bytes) -> bool:
    """Return whether a file that begins with `start` claims to be in a format that is read."""
    Image.init()
    accepts = (Image.OPEN[name][1] for name in PILLOW_FORMATS)
    return bool(imagecodecs.jpegxl_check(start)) or any(accept and accept(start) for accept in accepts)


def open_file(data: bytes, at_least: int | None) -> Opened:
    """Read the header. A JPEG will be decoded smaller, down to `at_least` pixels a side.

    Raises `NotAnImage` for a camera's raw file, and whatever a library raises for a damaged one.
    """
    if OTHER_RAW.match(data):
        raise _raw_file()
    if TIFF.match(data):
        return _open_tiff(data)
    if imagecodecs.jpegxl_check(data):
        return _open_jpeg_xl(data)
    _check_heif_is_whole(data)
    if data.startswith(ICON):  # Image.open would decode it before its true size is known
        image = IcoImagePlugin.IcoFile(BytesIO(data)).frame(0)
    else:
        image = Image.open(BytesIO(data), formats=PILLOW_FORMATS)
    if image.format == "AVIF":
        image.info.update(_avif_colour_tags(data))
    match image.format:
        case "JPEG" | "MPO":
            return Opened(image.size, partial(_load_jpeg, image, data, at_least), 0.5 if at_least else 1)
        case "PNG":
            return Opened(image.size, partial(_load_png, image, data))
        case "AVIF" if Image.MAX_IMAGE_PIXELS and prod(image.size) > Image.MAX_IMAGE_PIXELS // 2:
            # Pillow refuses an AVIF at a quarter of the size that it allows other formats.
            return Opened(image.size, lambda: _with_info(imagecodecs.avif_decode(data, index=0), image.info))
    return Opened(image.size, partial(_load, image), HEAVY if image.format == "JPEG2000" else 1)


def _load(image: Image.Image) -> Image.Image:
    try:
        image.load()
    except Exception as error:
        # A batch keeps its errors, and each one's traceback would keep a half-decoded image outside the pixel budget.
        clear_frames(error.__traceback__)
        image.close()
        raise
    return image


def _with_info(values: NDArray[Any], info: dict[Any, Any]) -> Image.Image:
    image = from_array(values)
    image.info = {name: value for name, value in info.items() if name != "transparency"}
    return image


def _load_jpeg(image: Image.Image, data: bytes, at_least: int | None) -> Image.Image:
    def drafted(image: Image.Image) -> Image.Image:
        if at_least:
            image.draft("RGB", (at_least, at_least))
        return _load(image)

    try:
        drafted(image)
    except OSError:
        return drafted(Image.open(BytesIO(jpeg.with_end_marker(data)), formats=["JPEG"]))
    if jpeg.may_lack_pixels(image):
        jpeg.check_whole(data)
    return image


def _load_png(image: Image.Image, data: bytes) -> Image.Image:
    """Pillow keeps only the high byte of 16-bit colour, and leaves missing rows black. libpng does neither."""
    is_deep = data[12:16] == b"IHDR" and data[24] == 16 and image.mode in ("RGB", "RGBA")
    last_row = _load(image).crop((0, image.height - 1, *image.size))
    if is_deep and _is_dark(image):
        info = image.info
        image.close()
        return _with_info(imagecodecs.png_decode(data), info)
    if not last_row.getbbox(alpha_only=False) and data.startswith(b"\x89PNG"):
        try:
            imagecodecs.png_decode(data)
        except imagecodecs.PngError as error:
            if "Not enough image data" in str(error):  # it is stricter than viewers are about the rest
                raise
    return image


def _is_dark(image: Image.Image) -> bool:
    """Return whether a 16-bit image's high bytes are so low that it may hold 14 bits or fewer."""
    return all(not any(image.histogram()[256 * band + 64 : 256 * band + 256]) for band in range(3))


def _open_tiff(data: bytes) -> Opened:
    pages = tifffile.TiffFile(BytesIO(data)).pages
    if pages.first.is_dng:
        raise _raw_file()
    full = (each.aspage() for each in islice(pages, MOST_TIFF_PAGES) if not each.aspage().is_reduced)
    if (page := next(full, None if pages.first.subifds else pages.first)) is None:
        raise _raw_file()  # its first picture is a thumbnail, and the sensor's data hangs below that
    if page.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW):
        raise _raw_file()
    is_plain = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
    if is_plain and page.dtype and page.dtype.itemsize > 1:  # Pillow reads few of these, and colour only in 8 bits
        orientation = Image.Exif()
        orientation[ExifTags.Base.Orientation] = page.tags.valueof("Orientation", 1)
        info = {"icc_profile": page.iccprofile, "exif": orientation.tobytes()}
        size, most_values = (page.imagewidth, page.imagelength), max(page.size, prod(page.chunks))
        weight = max(1, most_values * page.dtype.itemsize / 8 / max(1, prod(size)))
        return Opened(size, lambda: _with_info(_tiff_values(page, data), info), weight)
    image = Image.open(BytesIO(data), formats=["TIFF"])
    image.seek(page.index)
    return Opened(image.size, partial(_load, image))


def _tiff_values(page: tifffile.TiffPage, data: bytes) -> NDArray[Any]:
    ends = [start + count for start, count in zip(page.dataoffsets, page.databytecounts, strict=True)]
    if max(ends) > len(data) or len(ends) < prod(page.chunked):  # tifffile would fill the rest in
        raise BrokenImage("The image is cut short. Save or send it again.")
    values = page.asarray(maxworkers=1)
    if "S" in page.axes:  # a channel after the colours is alpha only if it says so
        has_alpha = any(extra != EXTRASAMPLE.UNSPECIFIED for extra in page.extrasamples[:1])
        used = page.samplesperpixel - len(page.extrasamples) + has_alpha
        values = np.moveaxis(values, page.axes.index("S"), -1)[..., :used]
    return ~np.asarray(from_array(values)) if page.photometric == PHOTOMETRIC.MINISWHITE else values


def _raw_file() -> NotAnImage:
    return NotAnImage("The file is a camera's raw file, such as a DNG. Export it as a JPEG or a TIFF first.")


def _open_jpeg_xl(data: bytes) -> Opened:
    # libjxl converts a lossy file's colours itself, and gives a lossless one's as they are stored.
    wanted: dict[str, Any] = JPEG_XL_SRGB if imagecodecs.jpegxl_info(data)["xyb"] else {}
    facts = imagecodecs.jpegxl_info(data, planar=False, **wanted)
    height, width, *channels = facts["shape"][facts["frames"] > 1 :]
    if prod(channels) > 4:
        raise NotAnImage("The JPEG XL file has channels that are not read. Save it as RGB.")
    load = partial(imagecodecs.jpegxl_decode, data, 0, planar=False, **wanted)
    return Opened((width, height), lambda: _with_info(load(), {"icc_profile": facts["iccprofile"]}), HEAVY)


def _avif_colour_tags(data: bytes) -> dict[str, Any]:
    """Return the tags that name a colour space other than sRGB. Pillow does not read them, and libheif does."""
    with suppress(Exception):  # viewers ignore metadata that makes no sense
        tags = pi_heif.open_heif(data).info["nclx_profile"]
        if tags["color_primaries"] not in USUAL_PRIMARIES or tags["transfer_characteristics"] in CURVES:
            return {"nclx_profile": tags}
    return {}


def _check_heif_is_whole(data: bytes) -> None:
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
