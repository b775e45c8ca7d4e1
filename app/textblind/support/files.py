"""Reading and writing users' files."""

import csv
import io
import os
import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from typing import BinaryIO

from textblind.errors import InvalidInput, quoted

# A spreadsheet runs a cell that starts like this, unless an apostrophe is put before it. Counting apostrophes as part
# of the start makes that reversible. The last four are the full-width forms of the signs.
FORMULA_START = "'*(?:[\t\r]|\\s*[-=+@\uff0d\uff1d\uff0b\uff20])"


def write_atomically(path: Path, text: str, mode: int = 0o666) -> None:
    """Write `text` so that readers see the old file or the new one, never a part. Raises `InvalidInput`."""
    with replacing(path, path.with_name(f".{path.name}.{secrets.token_hex(4)}"), mode) as file:
        file.write(text.encode())


@contextmanager
def replacing(path: Path, draft: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Yield the new file `draft`, which becomes `path` if the block ends well. Raises `InvalidInput`."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.unlink(missing_ok=True)
            with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def make_folder(path: Path, mode: int = 0o777) -> None:
    with writing(path):
        path.mkdir(mode, parents=True, exist_ok=True)


@contextmanager
def create_new(path: Path) -> Iterator[BinaryIO]:
    """Open a new file at `path`, or beside it with a number if that name is taken. Nothing is overwritten."""
    names = chain([path], (path.with_stem(f"{path.stem}-{number}") for number in count(2)))
    with writing(path), next(name for name in names if not os.path.lexists(name)).open("xb") as file:
        yield file


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write `path` into `InvalidInput`."""
    try:
        yield
    except OSError as error:
        raise InvalidInput(f"{path} cannot be written: {error.strerror or error}.") from None


def read_text(path: Path) -> str:
    return "".join(_text_lines(path))


def read_lines(path: Path) -> list[str]:
    """Return the file's lines, stripped and without blank ones. Raises `InvalidInput`."""
    return list(stream_lines(path))


def stream_lines(path: Path) -> Iterator[str]:
    """Like `read_lines`, for a file of any size."""
    return (entry for line in _text_lines(path) for part in line.splitlines() if (entry := part.strip()))


def _text_lines(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            for line in file:
                if "\0" in line:
                    raise UnicodeError
                yield line
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise InvalidInput(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None


def read_table(
    path: Path, required: set[str], synonyms: Mapping[str, str] | None = None
) -> list[tuple[int, dict[str, str]]]:
    """Return a CSV file's line numbers and rows, below the first line that names the `required` columns.

    A column with a name in `synonyms` gets the name that it stands for, unless another has that.
    Raises `InvalidInput`, with the line at fault.
    """
    text = read_text(path) + "\n\n"  # the last row is now empty, unless an open quote swallows it
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [_cell_text(cell) for cell in row]) for row in reader]
        except csv.Error as error:
            raise InvalidInput(f"{path}, line {reader.line_num}: {error}.") from None
        for index, (_, cells) in enumerate(rows):
            header = [cell.lower() for cell in cells]
            for synonym, name in (synonyms or {}).items():
                header = [name if each == synonym and name not in header else each for each in header]
            if required <= set(header):
                if twice := [name for name in header if name and header.count(name) > 1]:
                    raise InvalidInput(f"{path} has two columns named {quoted(twice[0])}. Rename or remove one.")
                if rows[-1][1]:
                    line = rows[-2][0] + 1 if len(rows) > 1 else 1
                    raise InvalidInput(f"{path}, line {line}, opens a quote that is never closed. Close it.")
                body = [(line, row) for line, row in rows[index + 1 :] if any(row) and row != cells]
                if wide := next((line for line, row in body if any(row[len(header) :])), None):
                    raise InvalidInput(f"{path}, line {wide}, has more cells than the header. Quote its values.")
                return [(line, dict(zip(header, row, strict=False))) for line, row in body]
    raise InvalidInput(f"{path} has no header row with the columns {' and '.join(sorted(required))}. Add one.")


def _cell_text(cell: str) -> str:
    return re.sub(f"^'(?={FORMULA_START})", "", cell).strip()
