"""Files by the names that a scan's output gives them: absolute paths, and URLs of object storage."""

import errno
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

from textblind.errors import InvalidInput, TextblindError, Unavailable, UnreadableFile
from textblind.inputs import buckets
from textblind.inputs.folders import Search
from textblind.inputs.images import check_bytes, read_bytes
from textblind.inputs.labels import SURROGATE
from textblind.settings import Settings
from textblind.support.threads import map_ahead

READERS = 32  # threads, which mostly wait: at 100 ms a file they read 320 a second
# "Is a directory" is not among them: a search gives a folder as a file only if listing it failed.
LASTING_FAULTS = {errno.ENOENT, errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG}


def is_url(name: str) -> bool:
    return bool(buckets.URL.fullmatch(name))


def local_path(name: str) -> Path | None:
    """Return the path that `name` stands for, or None if it is in object storage."""
    if name.startswith("file:///"):
        return Path(os.fsdecode(unquote_to_bytes(urlsplit(name).path)))
    return None if is_url(name) else Path(name)


def name_of(given: str) -> str:
    """Return the one name of a path or URL. A path that is not UTF-8, as a table's text must be, becomes a URL."""
    if is_url(given):
        if not (path := local_path(given)):
            buckets.check_url(given)
            return given
        given = str(path)
    absolute = os.path.abspath(given)  # noqa: PTH100 (it keeps links, and is quicker)
    return Path(absolute).as_uri() if SURROGATE.search(absolute) else absolute


def check_source(source: str) -> None:
    """Raise `InvalidInput` for a fault in `source` that shows without the network."""
    if not (path := local_path(source)):
        buckets.check_url(source)
    elif not (source and path.exists()):
        raise InvalidInput(f"{source} does not exist.")


def pictures_at(sources: Iterable[str]) -> Iterator[str]:
    """Yield the names of the images in folders and buckets, and of the files given. Raises `InvalidInput`."""
    search = Search()
    for source in sources:
        path = local_path(source)
        yield from (
            map(name_of, search.pictures(path.absolute())) if path else buckets.pictures_at(source, search.others)
        )
    search.log_others()


class Contents:
    """Iterates over the bytes of the named files, which are read ahead on threads.

    A file that cannot be read gives its error. That is `Unavailable` if a later try may work.
    """

    def __init__(self, names: Iterable[str], settings: Settings) -> None:
        self._names, self._settings = names, settings

    def __iter__(self) -> Iterator[bytes | TextblindError]:
        return map_ahead(self._content, self._names, READERS, READERS)

    def _content(self, name: str) -> bytes | TextblindError:
        try:
            return self._read(name)
        except TextblindError as error:
            return error
        except FileNotFoundError:
            return UnreadableFile(OSError("it does not exist"))
        except OSError as error:
            return Unavailable(f"The storage did not give the file: {error.strerror or error}")

    @buckets.with_retries
    def _read(self, name: str) -> bytes:
        if not (path := local_path(name)):
            with buckets.open_file(name) as file:
                check_bytes(file.size(), self._settings)
                return file.read()
        try:
            return read_bytes(path, self._settings)
        except UnreadableFile as error:
            if isinstance(cause := error.__cause__, OSError) and cause.errno not in LASTING_FAULTS:
                raise cause from None  # such as a network drive's
            raise
