"""Formats to which rows can be appended, and in which the end of the last whole row can be found after a crash."""

import csv
import json
import re
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.json
from pydantic_core import to_json

from textblind.scan.columns import NAMES, schema_of
from textblind.support.files import FORMULA_START

SEPARATOR = "|"  # between the names in a cell of a CSV file
BLOCK = 2**22  # bytes that are parsed at once
LONGEST_LINE = 2**20
ROW_END = re.compile(rb',"?(embed|(labels|policy):[0-9a-f]{12})"?\s*\Z')  # a CSV row's last cell


class Format(ABC):
    line_break = b"\n"  # an editor may leave out the last one

    @abstractmethod
    def schema(self, path: Path) -> pa.Schema:
        """Return the columns of a file. Raises `ValueError` if it is not in this format."""

    @abstractmethod
    def encode(self, rows: pa.Table, is_first: bool) -> bytes: ...

    @abstractmethod
    def decode(self, stream: pa.NativeFile, schema: pa.Schema) -> Iterable[pa.RecordBatch]:
        """Read the columns in `schema`."""

    @abstractmethod
    def whole_length(self, path: Path) -> int:
        """Return the number of bytes up to the end of the last whole row. Raises `ValueError` if that is unclear."""


class Csv(Format):
    """As Excel opens it: with a byte order mark, and no cell that is a formula. Numbers in lists are in JSON."""

    def schema(self, path: Path) -> pa.Schema:
        with path.open(encoding="utf-8-sig", newline="") as file:
            return schema_of(next(csv.reader([file.readline(LONGEST_LINE).strip()])))

    def encode(self, rows: pa.Table, is_first: bool) -> bytes:
        cells, sink = pa.table([*map(self._to_cells, rows.columns)], rows.column_names), pa.BufferOutputStream()
        pyarrow.csv.write_csv(cells, sink, pyarrow.csv.WriteOptions(include_header=is_first))
        return BOM_UTF8 * is_first + sink.getvalue().to_pybytes()

    def decode(self, stream: pa.NativeFile, schema: pa.Schema) -> Iterable[pa.RecordBatch]:
        types = {field.name: pa.string() if pa.types.is_list(field.type) else field.type for field in schema}
        options = pyarrow.csv.ConvertOptions(
            column_types=types,
            include_columns=schema.names,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        reading, parsing = pyarrow.csv.ReadOptions(block_size=BLOCK), pyarrow.csv.ParseOptions(newlines_in_values=True)
        for cells in pyarrow.csv.open_csv(stream, reading, parsing, options):
            yield pa.record_batch([self._from_cells(cells[field.name], field.type) for field in schema], schema)

    def whole_length(self, path: Path) -> int:
        length = whole = quotes = 0
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                length, quotes = length + len(line), quotes + line.count(b'"')
                if quotes % 2 == 0 and (line.endswith(b"\n") or ROW_END.search(line)):
                    whole = length
                elif line.endswith(b"\n") and ROW_END.search(line):  # other line breaks in quotes are within a cell
                    raise ValueError(f"line {number} has a quote that is never closed")
        return whole

    def _to_cells(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        if column.type == NAMES:
            column = pc.binary_join(column, SEPARATOR)
        elif pa.types.is_list(column.type):
            return pa.array([None if each is None else to_json(each) for each in column.to_pylist()], pa.string())
        if column.type == pa.string():
            return pc.replace_substring_regex(column, f"^({FORMULA_START})", r"'\1", max_replacements=1)
        return column

    def _from_cells(self, cells: pa.Array, kind: pa.DataType) -> pa.Array:
        if kind in (NAMES, pa.string()):
            text = pc.replace_substring_regex(cells, f"^'({FORMULA_START})", r"\1", max_replacements=1)
            if kind == NAMES:
                return pc.if_else(pc.equal(text, ""), pa.scalar([], NAMES), pc.split_pattern(text, SEPARATOR))
            return text
        if pa.types.is_list(kind):
            lines = "".join(f'{{"cell":{cell or "null"}}}\n' for cell in cells.to_pylist())
            batches = JsonLines().decode(pa.BufferReader(lines.encode()), pa.schema({"cell": kind}))
            return pa.concat_arrays([batch["cell"] for batch in batches])
        return cells


class JsonLines(Format):
    def schema(self, path: Path) -> pa.Schema:
        with path.open("rb") as file:
            first = json.loads(file.readline(LONGEST_LINE))
        return schema_of(first if isinstance(first, dict) else ())

    def encode(self, rows: pa.Table, is_first: bool) -> bytes:
        return b"".join(to_json(row) + b"\n" for row in rows.to_pylist())

    def decode(self, stream: pa.NativeFile, schema: pa.Schema) -> Iterable[pa.RecordBatch]:
        parsing = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
        return pyarrow.json.open_json(stream, pyarrow.json.ReadOptions(block_size=BLOCK), parsing)

    def whole_length(self, path: Path) -> int:
        with path.open("rb") as file:
            return sum(len(line) for line in file if line.endswith(b"\n") or _is_json(line))


class ArrowStream(Format):
    """Arrow's own format for a stream of tables."""

    line_break = b""

    def schema(self, path: Path) -> pa.Schema:
        with path.open("rb") as file:
            return pa.ipc.open_stream(file).schema

    def encode(self, rows: pa.Table, is_first: bool) -> bytes:
        parts = [rows.schema] * is_first + rows.to_batches()
        return b"".join(part.serialize() for part in parts)

    def decode(self, stream: pa.NativeFile, schema: pa.Schema) -> Iterable[pa.RecordBatch]:
        return (batch.select(schema.names) for batch in pa.ipc.open_stream(stream))

    def whole_length(self, path: Path) -> int:
        whole = 0
        with path.open("rb") as file, suppress(pa.ArrowInvalid, OSError):  # as pyarrow reports a message cut short
            for _ in pa.ipc.MessageReader.open_stream(file):
                whole = file.tell()
        return whole


def _is_json(line: bytes) -> bool:
    with suppress(ValueError):
        return bool(json.loads(line))
    return False
