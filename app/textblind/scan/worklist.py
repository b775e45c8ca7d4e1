"""Which files a scan has found, and which have their row. It is a temporary database, so memory does not grow."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from textblind.errors import InvalidInput

CACHE_KB = 16_384
PAGE = 1_000  # names


class Worklist:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.executescript(
            f"""
            PRAGMA journal_mode = OFF;
            PRAGMA cache_size = -{CACHE_KB};
            CREATE TABLE files (name TEXT PRIMARY KEY, done INTEGER) WITHOUT ROWID;
            """
        )

    def add(self, names: Iterable[str]) -> int:
        """Note files to scan, and return how many are new."""
        return self._database.executemany("INSERT OR IGNORE INTO files VALUES (?, 0)", zip(names)).rowcount

    def mark_done(self, names: Iterable[str]) -> list[bool]:
        """Note files that have a row, and return for each whether that is new."""
        change = "INSERT INTO files VALUES (?, 1) ON CONFLICT (name) DO UPDATE SET done = 1 WHERE NOT done"
        execute = self._database.cursor().execute
        return [execute(change, (name,)).rowcount > 0 for name in names]

    def waiting(self) -> Iterator[str]:
        """Yield the files that have no row, in the order of their names."""
        query, last = "SELECT name FROM files WHERE name > ? AND NOT done ORDER BY name LIMIT ?", ""
        while page := [name for (name,) in self._database.execute(query, (last, PAGE))]:
            yield from page
            last = page[-1]


@contextmanager
def temporary_worklist() -> Iterator[Worklist]:
    """SQLite deletes the file of a database without a name as soon as it has opened it, so a crash leaves none."""
    try:
        with closing(sqlite3.connect("")) as database:
            yield Worklist(database)
    except sqlite3.OperationalError as error:
        raise InvalidInput(f"The list of files cannot be kept: {error}. Set TMPDIR to a folder with room.") from None
