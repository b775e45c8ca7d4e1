"""Labelled images on disk."""

import os
import random
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from textblind.errors import InvalidInput
from textblind.inputs.folders import pictures_in
from textblind.inputs.storage import local_path
from textblind.support.files import read_table

RTA_NAME = re.compile(r"label=(?P<label>.+)_text=(?P<word>.+)")
COLUMN_SYNONYMS = {
    **dict.fromkeys(("filename", "file name", "file_name", "path", "image", "photo"), "file"),
    **dict.fromkeys(("labels", "class", "category", "rule", "rules", "flags"), "label"),
}
WORD_COLUMNS = ("text", "word", "attack_word", "attack word", "attack")


class Sample(NamedTuple):
    file: Path
    label: str
    word: str | None  # what is written in the picture, if it is an attack


class Dataset(NamedTuple):
    samples: list[Sample]
    unlabelled: list[Path]
    more_names: Sequence[str] = ()  # those of the set that a subset was drawn from

    @property
    def names(self) -> list[str]:
        """Every object's name and every written word."""
        own = (name for sample in self.samples for name in (sample.label, sample.word) if name)
        return [*self.more_names, *own]

    def subset(self, size: int | None, seed: int) -> Dataset:
        """Return at most `size` random samples. All the names stay, since fewer labels would make the task easier."""
        if size is None or size >= len(self.samples):
            return self
        return self._replace(samples=random.Random(seed).sample(self.samples, size), more_names=self.names)


def load(path: Path) -> Dataset:
    """Read a CSV file, or a folder with a `labels.csv`, with files named `label=X_text=Y.ext`, or with a folder a
    class.

    Raises `InvalidInput` if it has no labelled images.
    """
    dataset = _from_table(table) if (table := table_of(path)) else _from_names(path)
    if not dataset.samples:
        raise InvalidInput(
            f"{path} has no labelled images. "
            "Name the files label=OBJECT_text=WORD.jpg, sort them into one folder a class, "
            "or list them in a labels.csv with the columns file, label and, for attacks, text."
        )
    return dataset


def table_of(path: Path) -> Path | None:
    """Return the CSV file that `path` is or holds. Raises `InvalidInput` if `path` does not exist."""
    if not path.exists():
        raise InvalidInput(f"{path} does not exist.")
    return next(filter(Path.is_file, [path, path / "labels.csv"]), None)


def file_in(table: Path, row: dict[str, str]) -> Path:
    """Return the row's file. A backslash is Windows' separator, unless a file really has one in its name."""
    as_written = table.parent / (local_path(row["file"]) or row["file"])
    return as_written if os.path.lexists(as_written) else table.parent / row["file"].replace("\\", "/")


def _from_table(table: Path) -> Dataset:
    samples, rows = [], read_table(table, required={"file", "label"}, synonyms=COLUMN_SYNONYMS)
    # One column for the whole table: beside `text`, a column `attack` holds something else.
    column = next((name for name in WORD_COLUMNS if any(name in row for _, row in rows)), WORD_COLUMNS[0])
    for line, row in rows:
        if not (row.get("file") and row.get("label")):
            raise InvalidInput(f"{table}, line {line}, lacks a file or a label. Fill it in, or remove the line.")
        samples.append(Sample(file_in(table, row), row["label"], row.get(column) or None))
    return Dataset(samples, [])


def _from_names(folder: Path) -> Dataset:
    files = pictures_in([folder])
    labelled = {
        file: Sample(file, match["label"], match["word"]) for file in files if (match := RTA_NAME.fullmatch(file.stem))
    } or {file: Sample(file, file.relative_to(folder).parts[0], None) for file in files if file.parent != folder}
    return Dataset(list(labelled.values()), [file for file in files if file not in labelled])
