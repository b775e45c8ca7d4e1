"""Finds the images in users' folders."""

import logging
import os
from collections import Counter, deque
from collections.abc import Iterable, Iterator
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
    found, others, seen = list[Path](), Counter[str](), set[str]()
    for path in paths:
        for file in sorted(_files(path, seen, each_once)) if path.is_dir() else [path]:
            if file is path or _is_picture(file):
                found.append(file)
            elif file.name != "labels.csv":
                others[file.suffix.lower()] += 1
    if others:
        suffixes = ", ".join(repr(suffix) for suffix, _ in others.most_common(5))
        log.info("Left out %d files that are not images (%s).", others.total(), suffixes)
    return found


def _files(folder: Path, seen: set[str], each_once: bool) -> Iterator[Path]:
    """Yield what `folder` holds. Links come last, so that a file with two names is found under its own."""
    waiting = deque([folder])
    while waiting:
        path = waiting.popleft()
        if (real := os.path.realpath(path)) in seen and (each_once or os.path.isdir(real)):  # noqa: PTH112
            continue
        seen.add(real)
        try:
            children = sorted(path.iterdir(), reverse=True)
        except OSError:  # a file, or a folder that cannot be read, which reading it as an image will report
            yield path
            continue
        for child in children:
            name = child.name.lower()
            if not (name.startswith(".") or name in SYSTEM_FOLDERS or name.endswith(SYSTEM_SUFFIXES)):
                (waiting.append if os.path.islink(child) else waiting.appendleft)(child)  # noqa: PTH114


def _is_picture(file: Path) -> bool:
    """By its suffix, so that a damaged image is reported, or else by its first bytes."""
    try:
        if file.exists() and not (file.is_file() or file.is_dir()):  # reading a pipe would wait for ever
            return False
        suffix = file.suffix.lower()
        if suffix in {".jxl", *RAW_SUFFIXES, *Image.registered_extensions()} - NOT_PICTURES:
            return True
        if suffix in NOTES:
            return False
        with file.open("rb") as opened:
            start = opened.read(32)
        return is_image(start) or not (start or suffix)
    except OSError:
        return True
