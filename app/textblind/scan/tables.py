"""A scan's output on disk. Rows are only ever added to it, and it is its own record of which files are done."""

import os
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from textblind.errors import Conflict, InvalidInput
from textblind.scan.columns import PROVENANCE, schema_of
from textblind.scan.formats import ArrowStream, Csv, Format, JsonLines
from textblind.support.files import make_folder, replacing, writing

APPENDABLE: dict[str, Format] = {".csv": Csv(), ".jsonl": JsonLines(), ".ndjson": JsonLines()}
SUFFIXES = (*APPENDABLE, ".parquet")

ROWS_AT_ONCE = 2_048
ROW_GROUP = 8_192
JOURNAL_ID = b"textblind.journal"


class ScanTable(ABC):
    """Reading raises `InvalidInput` if the file is not a scan's output, and writing does if the disk refuses."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    @staticmethod
    def at(path: Path) -> ScanTable:
        if (suffix := path.suffix.lower()) not in SUFFIXES:
            raise InvalidInput(f"The name {path} does not tell a format. End it in .csv, .jsonl or .parquet.")
        return AppendedTable(path, APPENDABLE[suffix]) if suffix in APPENDABLE else ParquetTable(path)

    @property
    def columns(self) -> list[str]:
        """The names of the columns, or none if nothing has been written yet."""
        with self._reading():
            names = self._columns()
            if names is not None and not {"file", "error", *PROVENANCE} <= set(names):
                raise ValueError("it lacks a scan's columns")
        return names or []

    def rows(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Yield all the rows in order, a few thousand at a time."""
        if present := self.columns:
            with self._reading():
                yield from _regrouped(self._batches(schema_of(columns or present)), ROWS_AT_ONCE)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other scans from writing here. Raises `Conflict` if one is."""
        make_folder(self.path.parent)
        lock = FileLock(self._beside("lock"))
        with writing(self.path):
            try:
                lock.acquire(blocking=False)
            except Timeout:
                raise Conflict(f"Another scan is writing {self.path}. Wait for it, or stop it.") from None
        try:
            yield
        finally:
            lock.release()

    @abstractmethod
    def append(self, rows: pa.Table) -> None:
        """Add `rows`. They are on the disk when this returns."""

    @abstractmethod
    def finish(self) -> None:
        """Leave the file as other programs can read it."""

    @abstractmethod
    def _columns(self) -> list[str] | None: ...

    @abstractmethod
    def _batches(self, schema: pa.Schema) -> Iterable[pa.RecordBatch]: ...

    def _beside(self, purpose: str) -> Path:
        return (real := self.path.resolve()).with_name(f".{real.name}.{purpose}")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, KeyError, pa.ArrowException) as error:
            cause = " ".join(str(getattr(error, "strerror", None) or error).split())[:200]
            raise InvalidInput(
                f"{self} cannot be read as a scan's output: {cause}. "
                "If another program wrote or changed it, name another file."
            ) from None


class AppendedTable(ScanTable):
    """A crash or a full disk can leave part of a row at its end. That is never read, and the next write removes it."""

    def __init__(self, path: Path, format: Format) -> None:
        super().__init__(path)
        self._format, self._is_whole = format, False

    def append(self, rows: pa.Table) -> None:
        if not _has_content(self.path):
            with replacing(self.path.resolve(), self._beside("new")) as file:  # so that the header is never cut short
                file.write(self._format.encode(rows, is_first=True))
        else:
            self.finish()
            self._is_whole = False
            with writing(self.path), self.path.open("ab") as file:
                file.write(self._format.encode(rows, is_first=False))
                file.flush()
                os.fsync(file.fileno())
        self._is_whole = True

    def finish(self) -> None:
        if not self._is_whole and _has_content(self.path):
            whole, line_break = self._format.whole_length(self.path), self._format.line_break
            with writing(self.path), self.path.open("r+b") as file:
                if whole < self.path.stat().st_size:
                    file.truncate(whole)
                file.seek(whole - len(line_break))
                if file.read() != line_break:
                    file.write(line_break)
            self._is_whole = True

    def _columns(self) -> list[str] | None:
        return self._format.schema(self.path).names if _has_content(self.path) else None

    def _batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        with pa.OSFile(os.fsencode(self.path)) as file:
            yield from self._format.decode(file.get_stream(0, self._format.whole_length(self.path)), schema)


class ParquetTable(ScanTable):
    """Parquet cannot be appended to. So new rows go to a journal beside it, and `finish` merges the two.

    The merged file notes the journal's id, so that a crash before the journal is deleted doubles no row.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._journal = AppendedTable(path.with_name(f"{path.name}.partial"), ArrowStream())
        self._is_appending = False

    def __str__(self) -> str:
        return str(self.path if self.path.exists() or not self._journal.path.exists() else self._journal.path)

    def append(self, rows: pa.Table) -> None:
        if not (self._is_appending or self._pending_id()):
            self._delete_journal()
            rows = rows.replace_schema_metadata({JOURNAL_ID: secrets.token_hex(8)})
        self._journal.append(rows)
        self._is_appending = True

    def finish(self) -> None:
        if journal_id := self._pending_id():
            schema = schema_of(self.columns).with_metadata({JOURNAL_ID: journal_id})
            texts = [field.name for field in schema if field.type == pa.string()]
            with (
                replacing(self.path.resolve(), self._beside("new")) as file,
                pq.ParquetWriter(file, schema, use_dictionary=texts) as writer,
            ):
                for group in _regrouped((each for rows in self.rows() for each in rows.to_batches()), ROW_GROUP):
                    writer.write_table(group)
        self._delete_journal()
        self._is_appending = False

    def _columns(self) -> list[str] | None:
        return self._merged_schema().names if _has_content(self.path) else self._journal._columns()

    def _batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        if _has_content(self.path):
            with self.path.open("rb") as file:
                merged = pq.ParquetFile(file, pre_buffer=False, buffer_size=2**20)
                yield from (batch.cast(schema) for batch in merged.iter_batches(ROWS_AT_ONCE, columns=schema.names))
        if self._pending_id():
            yield from self._journal._batches(schema)

    def _pending_id(self) -> bytes | None:
        """Return the journal's id, unless there is no journal or it has been merged."""
        if not _has_content(self._journal.path):
            return None
        journal_id = ArrowStream().schema(self._journal.path).metadata[JOURNAL_ID]
        merged = self._merged_schema().metadata if _has_content(self.path) else None
        return None if merged and merged.get(JOURNAL_ID) == journal_id else journal_id

    def _merged_schema(self) -> pa.Schema:
        with self.path.open("rb") as file:
            return pq.read_schema(file)

    def _delete_journal(self) -> None:
        with writing(self._journal.path):
            self._journal.path.unlink(missing_ok=True)


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _regrouped(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.Table]:
    """Yield the same rows in tables of at least `size` and under twice that, but for the last."""
    waiting, count = [], 0
    for piece in (batch.slice(start, size) for batch in batches for start in range(0, len(batch), size)):
        waiting.append(piece)
        if (count := count + len(piece)) >= size:
            yield pa.Table.from_batches(waiting)
            waiting, count = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)
