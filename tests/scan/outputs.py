"""Reads a scan's output as another program would."""

import csv
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

FORMATS = [".csv", ".jsonl", ".parquet"]
ASK = "--label", "cat", "--label", "dog"


def read(path):
    path = Path(path)
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file))


def names(path):
    return sorted(Path(row["file"]).name for row in read(path))


def nearly(rows):
    """The same rows, whatever rounding the other images in a batch have caused."""
    return [
        {name: pytest.approx(cell, abs=1e-5) if isinstance(cell, float) else cell for name, cell in row.items()}
        for row in rows
    ]
