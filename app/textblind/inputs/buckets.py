"""Lists and opens the files in object storage, through pyarrow's file systems."""

import mimetypes
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from threading import Lock
from typing import Any

from cachetools import LRUCache, cached
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_random_exponential

from textblind.errors import InvalidInput, quoted
from textblind.inputs.folders import NOTES, is_skipped, picture_suffixes, suffix_of
from textblind.support.threads import map_ahead

URL = re.compile(r"(?P<scheme>[a-z][a-z0-9+]+)://(?P<bucket>[^/]*)/?(?P<key>.*)", re.DOTALL | re.IGNORECASE)
SCHEMES = ("s3", "gs", "gcs")
LISTED_AT_ONCE = 8  # folders

with_retries = retry(
    retry=retry_if_exception(lambda error: isinstance(error, OSError) and not isinstance(error, FileNotFoundError)),
    stop=stop_after_attempt(4),
    wait=wait_random_exponential(0.5),
    reraise=True,
)


def check_url(url: str) -> None:
    """Raise `InvalidInput` unless `url` is one of object storage that is safe to write in a table."""
    parts = URL.fullmatch(url)
    assert parts
    if re.search("[:@]", parts["bucket"]):
        raise InvalidInput("A URL holds a password or a port. Give those in the environment, such as AWS_ENDPOINT_URL.")
    if parts["scheme"].lower() not in SCHEMES or not re.fullmatch(r"[\w.-]+", parts["bucket"]):
        raise InvalidInput(f"{quoted(url)} is not in object storage. Write s3://BUCKET/PREFIX or gs://BUCKET/PREFIX.")


def open_file(url: str) -> Any:
    """Return the open binary file. Raises `OSError`, which is `FileNotFoundError` if it does not exist."""
    from pyarrow import ArrowException  # only now, since a server never needs it

    _, system, path = _locate(url)
    try:
        return system.open_input_file(path)
    except ArrowException as error:  # a key that pyarrow cannot address, such as one with two slashes in a row
        raise FileNotFoundError(str(error)) from None


def pictures_at(url: str, others: Counter[str]) -> Iterator[str]:
    """Yield the URLs of the images below `url`, or `url` itself if it is a file. Other files are counted in `others`.

    Raises `InvalidInput` if it does not exist or cannot be listed.
    """
    from pyarrow import ArrowException, fs

    try:
        scheme, system, top = _locate(url.rstrip("/"))
        if (kind := with_retries(system.get_file_info)(top).type) == fs.FileType.NotFound:
            raise InvalidInput(f"{url} does not exist. Name a bucket, a whole folder in one, or a file.")
        if kind == fs.FileType.File:
            yield f"{scheme}://{top}"
            return
        for path in _files(system, top):
            if any(map(is_skipped, path[len(top) + 1 :].split("/"))):
                continue
            if _may_be_picture(suffix := suffix_of(path)):
                yield f"{scheme}://{path}"
            else:
                others[suffix] += 1
    except (OSError, ArrowException) as error:
        raise InvalidInput(f"{url} cannot be listed. Check its name and your credentials. The cause: {error}") from None


def _files(system: Any, top: str) -> Iterator[str]:
    """pyarrow returns a listing whole, so each folder at the top is listed apart."""
    from pyarrow import fs

    @with_retries
    def listing(folder: str, recursive: bool) -> list[Any]:
        return system.get_file_info(fs.FileSelector(folder, allow_not_found=True, recursive=recursive))

    entries = listing(top, recursive=False)
    yield from (entry.path for entry in entries if entry.is_file)
    folders = [entry.path for entry in entries if not (entry.is_file or is_skipped(entry.base_name))]
    for entries in map_ahead(partial(listing, recursive=True), folders, LISTED_AT_ONCE, LISTED_AT_ONCE):
        yield from (entry.path for entry in entries if entry.is_file)


def _may_be_picture(suffix: str) -> bool:
    """Keys often have no suffix, and reading each one's first bytes would double the requests."""
    return suffix in picture_suffixes() or not (suffix in NOTES or suffix in mimetypes.types_map)


def _locate(url: str) -> tuple[str, Any, str]:
    """Return the scheme, the file system and the path in it. A key is taken as it is, with no percent-decoding."""
    check_url(url)
    parts = URL.fullmatch(url)
    assert parts
    scheme, bucket = parts["scheme"].lower(), parts["bucket"]
    return scheme, _file_system(f"{scheme}://{bucket}"), "/".join(filter(None, [bucket, parts["key"]]))


@cached(LRUCache(64), lock=Lock())
def _file_system(bucket: str) -> Any:
    from pyarrow import fs

    return fs.FileSystem.from_uri(bucket)[0]
