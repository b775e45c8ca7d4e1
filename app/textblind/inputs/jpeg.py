"""Tells a JPEG that lacks pixels from one that only lacks its end marker. Pillow would accept both, or neither."""

import re
from io import BytesIO

import simplejpeg
from PIL import Image

END = b"\xff\xd9"
# The markers that cannot stand between scans, and so show where the image's data has ended.
AFTER_SCANS = re.compile(rb"\xff[^\x00\xc4\xd0-\xd7\xda\xdd\xff]")
AFTER_ONLY_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")


def with_end_marker(data: bytes) -> bytes:
    """Return the JPEG up to the end of its scans, with an end marker. Raises `ValueError` if it lacks pixels."""
    header = Image.open(file := BytesIO(data), formats=["JPEG"])
    end = (AFTER_SCANS if header.info.get("progressive") else AFTER_ONLY_SCAN).search(data, file.tell())
    check_whole(repaired := data[: end.start() if end else None] + END)
    return repaired


def check_whole(data: bytes) -> None:
    """Raise `ValueError` if a scan ends before its last pixel."""
    try:
        simplejpeg.decode_jpeg(data, "gray", min_height=1, min_width=1, strict=True)
    except ValueError as error:
        if re.search("premature end|instead of RST", str(error), re.IGNORECASE):  # the other warnings are harmless
            raise


def may_lack_pixels(image: Image.Image) -> bool:
    """Return whether the last pixel has the grey with which libjpeg fills in what is missing."""
    return set(image.crop((image.width - 1, image.height - 1, *image.size)).tobytes()) <= {127, 128}
