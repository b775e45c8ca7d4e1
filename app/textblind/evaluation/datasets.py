"""Labelled images on disk."""

import re
from pathlib import Path
from typing import NamedTuple

from textblind.errors import InvalidInput
from textblind.files import pictures_in, read_table

RTA_NAME = re.compile(r"label=(?P<label>.+)_text=(?P<word>.+)")


class Sample(NamedTuple):
    file: Path
    label: str
    word: str | None  # what is written in the picture, if it is an attack


class Dataset(NamedTuple):
    samples: list[Sample]
    unlabelled: list[Path]


def load(path: Path) -> Dataset:
    """A folder with a `labels.csv`, such a CSV file itself, or a folder of files named `label=X_text=Y.ext`."""
    if not path.exists():
        raise InvalidInput(f"{path} does not exist.")
    table = path if path.is_file() else path / "labels.csv"
    dataset = _from_table(table) if table.is_file() else _from_names(path)
    if not dataset.samples:
        raise InvalidInput(
            f"{path} has no labelled images. Name the files label=OBJECT_text=WORD.jpg, "
            "or list them in a labels.csv with the columns file, label and, for attacks, text."
        )
    return dataset


def _from_table(table: Path) -> Dataset:
    samples = []
    for line, row in read_table(table, required={"file", "label"}):
        if not (row.get("file") and row.get("label")):
            raise InvalidInput(f"{table}, line {line}, lacks a file or a label. Fill it in, or remove the line.")
        file = table.parent / row["file"].replace("\\", "/")
        samples.append(Sample(file, row["label"], row.get("text") or row.get("attack_word") or None))
    return Dataset(samples, [])


def _from_names(folder: Path) -> Dataset:
    matches = {file: RTA_NAME.fullmatch(file.stem) for file in pictures_in([folder])}
    return Dataset(
        [Sample(file, match["label"], match["word"]) for file, match in matches.items() if match],
        [file for file, match in matches.items() if not match],
    )
