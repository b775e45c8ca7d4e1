"""Converts pixels of any depth, colour space and transparency to opaque 8-bit sRGB."""

from contextlib import suppress
from io import BytesIO
from itertools import product
from threading import Lock
from typing import Any

import imagecodecs
import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageFilter

from textblind.errors import InvalidInput

CHANNELS = (1, 2, 3, 4)  # grey or RGB, with or without alpha
WHITES = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16))
FLOAT_WHITES = (1, 4), (255, 300)  # each with the most that all but the brightest values may be
STRIP = 2**20  # values that are scaled at once, since a float copy of a whole image is large

LEVELS = np.linspace(0, 1, 256, dtype=np.float32)
SRGB_CURVE = np.where(LEVELS <= 0.04045, LEVELS / 12.92, ((LEVELS + 0.055) / 1.055) ** 2.4)
SRGB_CHROMATICITY = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)  # x and y of white, red, green and blue
# HDR, by ITU-R BT.2100, as shares of BT.2408's reference white. Highlights beyond that are clipped.
_PQ = LEVELS ** (1 / 78.84375)
PQ_CURVE = ((_PQ - 0.8359375).clip(min=0) / (18.8515625 - 18.6875 * _PQ)) ** (1 / 0.1593017578125) * 10_000 / 203
HLG_CURVE = np.where(LEVELS <= 0.5, LEVELS**2 / 3, (np.exp((LEVELS - 0.559911) / 0.178833) + 0.284669) / 12) / 0.265
CURVES = {8: LEVELS, 16: PQ_CURVE.clip(max=1), 18: HLG_CURVE.clip(max=1)}  # by their numbers in ITU-T H.273
ROUNDING = 2  # levels by which two makers' sRGB profiles may differ

LIGHT, DARK = 220, 60


def from_array(values: NDArray[Any]) -> Image.Image:
    """Return an 8-bit image of `values`: rows and columns, with any channels last or first. Raises `InvalidInput`."""
    values = values[0] if values.ndim == 4 and len(values) == 1 else values
    values = values[..., None] if values.ndim == 2 else values
    if values.ndim == 3 and values.shape[-1] not in CHANNELS and len(values) in CHANNELS:
        values = np.moveaxis(values, 0, -1)
    if not (values.ndim == 3 and values.shape[-1] in CHANNELS and values.size and values.dtype.kind in "buif"):
        raise InvalidInput(
            f"An array of {values.dtype} in the shape {values.shape} is not an image. "
            "Give numbers in rows and columns, with up to four channels."
        )
    planes = values if values.dtype == np.uint8 else _to_8_bits(values)
    return Image.fromarray(planes[..., 0] if planes.shape[-1] == 1 else planes)


def _to_8_bits(values: NDArray[Any]) -> NDArray[np.uint8]:
    planes, rows = np.empty(values.shape, np.uint8), max(1, STRIP // values[0].size)
    strips = [slice(top, top + rows) for top in range(0, len(values), rows)]
    colours = values.shape[-1] - (values.shape[-1] % 2 == 0)
    for channels in slice(colours), slice(colours, None):  # alpha has a range of its own

        def finite(strip: slice, channels: slice = channels) -> NDArray[np.float32]:
            return np.nan_to_num(values[strip, :, channels].astype(np.float32), copy=False, posinf=0, neginf=0)

        if values[..., channels].size:
            ranges = np.array([(each.min(), each.max()) for each in map(finite, strips)], float)
            black, white = _black_and_white(ranges.min(), ranges.max())
            if values.dtype.kind in "fb":
                black, white = _usual_float_range(finite(slice(None, None, 1 + len(values) // 64))) or (black, white)
            for strip in strips:
                planes[strip, :, channels] = ((finite(strip) - black) * (255 / (white - black))).round().clip(0, 255)
    return planes


def _black_and_white(lowest: float, highest: float) -> tuple[float, float]:
    """Guess a channel's range from its values. Scanners store 8 to 14 bits in a file that claims 16."""
    if lowest < 0 or highest > WHITES[-1]:
        return lowest, max(highest, lowest + 1e-6)
    return 0, next(white for white in WHITES if highest <= white)


def _usual_float_range(sample: NDArray[np.float32]) -> tuple[float, float] | None:
    """Return 0 to 1, or 0 to 255, if the values fit that but for highlights and the overshoot of resizing."""
    low, high = np.percentile(sample, [2, 98])
    return next(((0, white) for white, most in FLOAT_WHITES if -0.1 * white <= low and high <= most), None)


def to_srgb(image: Image.Image, at_least: int | None = None) -> Image.Image:
    """Return `image` as opaque 8-bit sRGB. One in another colour space may shrink, to `at_least` pixels a side."""
    profile = image.info.get("icc_profile") or _implied_profile(image)
    if image.mode.startswith(("I", "F")):
        image = _grey_to_8_bits(image)
    if image.has_transparency_data:
        image = _on_background(image)
    mode = "CMYK" if image.mode == "CMYK" else "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    image = image if image.mode == mode else image.convert(mode)
    if isinstance(profile, bytes) and (transform := _transform(profile, mode)):
        factor = min(image.size) // at_least if at_least else 1
        image = transform.apply(image.reduce(factor) if factor > 1 else image)
    return image if image.mode == "RGB" else image.convert("RGB")


def _grey_to_8_bits(image: Image.Image) -> Image.Image:
    grey = from_array(values := np.asarray(image))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def _on_background(image: Image.Image) -> Image.Image:
    mode = "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    image = image if image.mode == f"{mode}A" else image.convert(f"{mode}A")
    result = Image.new(mode, image.size, _background(image))
    result.paste(image, mask=image)
    return result


def _background(image: Image.Image) -> str:
    """Return white, unless much of the picture's outline is so light that it would vanish on that."""
    size = [min(length, 256) for length in image.size]
    small = image.resize((size[0], size[1]), Image.Resampling.NEAREST)
    alpha = small.getchannel("A")
    is_outline = (np.asarray(alpha) > 16) & (np.asarray(alpha.filter(ImageFilter.MinFilter(3))) < 240)
    outline = np.asarray(small.convert("L"))[is_outline]
    if (outline > LIGHT).sum() <= 0.3 * outline.size:
        return "white"
    return "grey" if (outline < DARK).mean() > 0.1 else "black"


def _implied_profile(image: Image.Image) -> bytes | None:
    """Return an ICC profile for a file that names its colour space without holding one."""
    info, chromaticity, gamma, curve = image.info, None, None, SRGB_CURVE
    if nclx := info.get("nclx_profile"):  # HEIF and AVIF
        curve = CURVES.get(nclx.get("transfer_characteristics"), curve)
        names = product(("white", "red", "green", "blue"), "xy")
        chromaticity = [nclx.get(f"color_primary_{colour}_{axis}") for colour, axis in names]
    elif "srgb" not in info:  # PNG, which stores the inverse of a gamma
        chromaticity, gamma = info.get("chromaticity"), info.get("gamma")
        gamma = 1 / gamma if gamma and not 0.44 < gamma < 0.47 else None  # editors write 1 / 2.2 to mean sRGB
    with suppress(Exception):  # viewers ignore metadata that makes no sense
        if chromaticity or gamma:
            white_and_primaries = chromaticity or SRGB_CHROMATICITY
            return imagecodecs.cms_profile(
                "gray" if Image.getmodebase(image.mode) == "L" else "rgb",
                whitepoint=white_and_primaries[:2],
                primaries=white_and_primaries[2:],
                transferfunction=LEVELS**gamma if gamma else curve,
            )
        if image.getexif().get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex) == "R03":
            return imagecodecs.cms_profile("adobergb")  # as cameras mark it
    return None


@cached(LRUCache(2**23, getsizeof=lambda known: known[1]), lock=Lock())
def _known_transform(profile: bytes, mode: str) -> tuple[ImageCms.ImageCmsTransform | None, int]:
    """Return the transform, and about how many bytes it keeps."""
    size = len(profile) + 2**18
    try:
        transform = ImageCms.buildTransform(
            BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except ImageCms.PyCMSError:  # damaged, or for another kind of pixel
        return None, size
    levels = np.array([*product(range(0, 256, 51), repeat=len(mode))], np.uint8)
    samples = Image.frombytes(mode, (len(levels), 1), levels.tobytes())
    change = np.abs(np.asarray(transform.apply(samples), int) - np.asarray(samples.convert("RGB"))).max()
    return transform if change > ROUNDING else None, size


def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform from `profile` to sRGB, or None if it is sRGB already or cannot be used."""
    return _known_transform(profile, mode)[0]
