"""An image as it arrives: a file's bytes, or base64 text."""

import re

import pybase64

from textblind.errors import InvalidInput

Upload = bytes | str

URL = re.compile(r"\s*[a-z][a-z0-9+.-]{0,15}://", re.IGNORECASE)
DATA_URL_HEAD = re.compile(r"\s*data:[^,]{0,200},", re.IGNORECASE)
URL_SAFE_ALPHABET = bytes.maketrans(b"-_", b"+/")


class NamedFile(bytes):
    name = ""


def image_bytes(upload: Upload) -> bytes:
    if isinstance(upload, bytes):
        return upload
    if URL.match(upload):
        raise InvalidInput("The image is a URL, and this server fetches nothing. Send the image's bytes instead.")
    head = DATA_URL_HEAD.match(upload)
    try:
        text = upload[head.end() if head else 0 :].encode("ascii").translate(URL_SAFE_ALPHABET, b" \t\r\n").rstrip(b"=")
        return pybase64.b64decode(text + b"=" * (-len(text) % 4), validate=True)
    except ValueError:
        raise InvalidInput(
            "The image is neither a file nor base64. Attach the file (with curl, -F image=@photo.jpg), "
            "or send its bytes as base64."
        ) from None
