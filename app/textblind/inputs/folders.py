"""Finds the images in users' folders."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from heapq import heappop, heappush
from pathlib import Path

from PIL import Image

from textblind.inputs.formats import RAW_SUFFIXES, is_image

log = logging.getLogger(__name__)

# The thumbnails, bins and snapshots of NAS systems, archives, Windows and Lightroom. Hidden names are skipped too.
SYSTEM_FOLDERS = {
    "@eadir", "@recycle", "@recently-snapshot", "@__thumb", "#recycle", "#snapshot", "__macosx", "$recycle.bin",
    "system volume information", "lost+found",
}  # fmt: skip
SYSTEM_SUFFIXES = (".lrdata", ".thm")
NOTES = {".csv", ".db", ".ini", ".json", ".md", ".txt", ".xmp"}
NOT_PICTURES = {".pdf", ".ps", ".mpg", ".mpeg", ".h5", ".hdf", ".bufr", ".grib"}  # though Pillow knows these suffixes


def pictures_in(paths: Iterable[Path], *, each_once: bool = True) -> list[Path]:
    """Return the given files, and the images at any depth in the given folders. Logs what is left out.

    Without `each_once`, an image is also returned under the names of the links to it.
    """
    search = Search(each_once=each_once)
    found = [file for path in paths for file in sorted(map(Path, search.pictures(path)))]
    search.log_others()
    return found


class Search:
    """Walks folders. Its memory grows with the links and folders that it meets, and not with the files."""

    def __init__(self, *, each_once: bool = True) -> None:
        self.others = Counter[str]()  # the files that are not images, by suffix
        self._each_once = each_once
        self._visited: set[str] = set()  # the real paths of the given folders and of the links' targets

    def pictures(self, path: Path) -> Iterator[str]:
        """Yield `path` itself if it is not a folder, and otherwise the images in it, in no particular order."""
        if not path.is_dir():
            yield str(path)
            return
        for file, is_regular in self._files(str(path)):
            if (is_regular and suffix_of(file) in picture_suffixes()) or _is_picture(Path(file)):
                yield file
            elif Path(file).name != "labels.csv":
                self.others[suffix_of(file)] += 1

    def log_others(self) -> None:
        if self.others:
            suffixes = ", ".join(repr(suffix) for suffix, _ in self.others.most_common(5))
            log.info("Left out %d files that are not images (%s).", self.others.total(), suffixes)

    def _files(self, folder: str) -> Iterator[tuple[str, bool]]:
        """Yield each path, and whether it is known to be a regular file.

        Links come last, so that a file with two names is found under its own.
        """
        links = [folder]
        while links:
            real = Path(os.path.realpath(link := heappop(links)))
            may_repeat = real.exists() if self._each_once else real.is_dir()  # a broken link is always reported
            if not (may_repeat and self._was_reached(real)):
                self._visited.add(str(real))
                yield from self._walk(link, str(real), links)

    def _walk(self, top: str, real_top: str, links: list[str]) -> Iterator[tuple[str, bool]]:
        folders = [(top, real_top.rstrip(os.sep))]
        while folders:
            folder, real = folders.pop()
            try:
                with os.scandir(folder) as entries:
                    for entry in (each for each in entries if not is_skipped(each.name)):
                        is_new = (own := f"{real}{os.sep}{entry.name}") not in self._visited
                        if entry.is_symlink():
                            heappush(links, entry.path)
                        elif entry.is_dir():
                            folders += [(entry.path, own)] if is_new else []
                        elif is_new or not self._each_once:
                            yield entry.path, entry.is_file()
            except OSError:  # a file, or a folder that cannot be read, which reading it as an image will report
                yield folder, False

    def _was_reached(self, real: Path) -> bool:
        for path in real, *real.parents:
            if str(path) in self._visited:
                return True
            if is_skipped(path.name):
                break
        return False


def is_skipped(name: str) -> bool:
    """Return whether a file or folder of this name is hidden, or belongs to the system."""
    name = name.lower()
    return name.startswith(".") or name in SYSTEM_FOLDERS or name.endswith(SYSTEM_SUFFIXES)


def suffix_of(path: str) -> str:
    return os.path.splitext(path)[1].lower()  # noqa: PTH122 (a Path would take most of the time of a walk)


@cache
def picture_suffixes() -> set[str]:
    return {".jxl", *RAW_SUFFIXES, *Image.registered_extensions()} - NOT_PICTURES


def _is_picture(file: Path) -> bool:
    """By its suffix, so that a damaged image is reported, or else by its first bytes."""
    try:
        if file.exists() and not (file.is_file() or file.is_dir()):  # reading a pipe would wait for ever
            return False
        if (suffix := file.suffix.lower()) in picture_suffixes():
            return True
        if suffix in NOTES:
            return False
        with file.open("rb") as opened:
            start = opened.read(32)
        return is_image(start) or not (start or suffix)
    except OSError:
        return True
