"""Who is asking, so that callers can take turns."""

import time
from collections import deque
from contextvars import ContextVar
from itertools import islice

SHARED_SECONDS = 30

caller: ContextVar[str] = ContextVar("caller", default="")  # an API key's name, or an address


class Sharing:
    """Tells whether more than one caller has used something lately."""

    def __init__(self) -> None:
        self._last_caller: str | None = None
        self._until = 0.0

    def note_use(self) -> None:
        if self._last_caller not in (None, caller.get()):
            self._until = time.monotonic() + SHARED_SECONDS
        self._last_caller = caller.get()

    def is_shared(self) -> bool:
        return time.monotonic() < self._until


class FairQueue[T]:
    """A queue for each caller, served in turn. It is not thread-safe."""

    def __init__(self) -> None:
        self._queues: dict[str, deque[T]] = {}

    def __len__(self) -> int:
        return sum(map(len, list(self._queues.values())))

    def add(self, entry: T) -> None:
        """Queue `entry` for the current caller."""
        self._queues.setdefault(caller.get(), deque()).append(entry)

    def take(self, most: int, each: int) -> list[T]:
        """Remove and return up to `most` entries, one from each caller in turn, and at most `each` from any."""
        taken: list[T] = []
        for _ in range(each):
            for name in list(islice(self._queues, most - len(taken))):
                taken.append((queue := self._queues.pop(name)).popleft())
                if queue:
                    self._queues[name] = queue  # now last in turn
        return taken
