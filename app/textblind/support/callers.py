"""Who is asking, so that callers can take turns."""

from collections import deque
from contextvars import ContextVar
from itertools import islice
from typing import Generic, TypeVar

T = TypeVar("T")

caller: ContextVar[str] = ContextVar("caller", default="")  # an API key's name, or an address


class FairQueue(Generic[T]):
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
