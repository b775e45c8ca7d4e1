"""Labels' embeddings on disk, so that they outlast the process. It holds no label, only digests and vectors."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

PATIENCE = 0.1  # seconds that another process may keep it locked; a label can be embedded again as quickly


class LabelStore:
    """Keeps the newest `size` embeddings. Any number of processes can share it, and it is skipped where it fails."""

    def __init__(self, path: Path, size: int) -> None:
        self._path, self._size = path, size

    def get(self, keys: Iterable[bytes]) -> dict[bytes, NDArray[np.float32]]:
        found = {}
        with suppress(OSError, sqlite3.Error), self._opened() as database:
            for key in keys:
                for (vector,) in database.execute("SELECT vector FROM labels WHERE key = ?", [key]):
                    found[key] = np.frombuffer(vector, np.float32)
        return found

    def keep(self, vectors: Mapping[bytes, NDArray[np.float32]]) -> None:
        with suppress(OSError, sqlite3.Error), self._opened() as database:
            rows = [(key, vector.tobytes()) for key, vector in vectors.items()]
            database.executemany("INSERT OR REPLACE INTO labels VALUES (?, ?)", rows)
            database.execute("DELETE FROM labels WHERE rowid <= (SELECT max(rowid) FROM labels) - ?", [self._size])

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        if not self._path.exists():
            self._path.touch(0o600)
        with closing(sqlite3.connect(self._path, timeout=PATIENCE)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS labels (key BLOB PRIMARY KEY, vector BLOB)")
            yield database
