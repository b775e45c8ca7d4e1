"""Image files, made on the spot."""

import struct
import zlib
from io import BytesIO

import numpy as np
import tifffile
from PIL import Image, ImageCms


def picture(seed=0, size=(96, 64)):
    """Smooth colours with no symmetry, which survive lossy formats."""
    colours = np.random.default_rng(seed).integers(256, size=(3, 4, 3), dtype=np.uint8)
    return Image.fromarray(colours).resize(size, Image.Resampling.BICUBIC)


def encoded(image, kind="PNG", **options):
    file = BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def png(seed=0):
    return encoded(picture(seed))


def difference(one, other):
    """The mean distance between two images' values, from 0 to 255."""
    assert one.size == other.size
    return np.abs(np.asarray(one, float) - np.asarray(other, float)).mean()


def claiming_png(width, height):
    """A few bytes that claim to be a large image."""

    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(100))) + chunk(b"IEND", b"")


def claiming_gif(width, height):
    """The same, with a frame that asks for its background back, which Pillow prepares on opening."""
    screen = b"GIF89a" + struct.pack("<HHBBB", 1, 1, 0x80, 0, 0) + bytes(6)
    return screen + b"!\xf9\x04\x09\0\0\1\0," + struct.pack("<HHHHB", 0, 0, width, height, 0) + b"\2\2D\1\0;"


def as_tiff(values, **options):
    tifffile.imwrite(file := BytesIO(), values, **options)
    return file.getvalue()


def in_profile(image, profile):
    """The values that show `image` in the colour space of an ICC profile."""
    return ImageCms.profileToProfile(image, ImageCms.createProfile("sRGB"), BytesIO(profile))
