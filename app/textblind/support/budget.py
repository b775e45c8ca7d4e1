"""Shared allowances, so that many legal requests together cannot exhaust the server."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from mmap import mmap
from threading import Condition

from textblind.errors import Overloaded

POLL = 0.02  # seconds; another process cannot announce that it has made room


class Budget:
    """A capacity of which callers hold parts. A caller who is alone always fits, since a request's limits bound it.

    It can span forked `processes`, each of which sets `cell` to a number of its own. None waits for another's lock.
    """

    def __init__(self, capacity: int, what: str, processes: int = 1) -> None:
        self.capacity, self._what = capacity, what
        memory = mmap(-1, 8 * processes) if processes > 1 else bytearray(8)  # forks share the first and copy the second
        self._cells, self.cell = memoryview(memory).cast("q"), 0
        self._released = Condition()

    @property
    def used(self) -> int:
        return sum(self._cells)

    def check(self) -> None:
        if self.used >= self.capacity:
            raise self._refusal()

    @contextmanager
    def hold(self, amount: int) -> Iterator[None]:
        """Hold `amount` until the block ends. Raises `Overloaded` at once if there is no room."""
        with self.growing() as take:
            take(amount)
            yield

    @contextmanager
    def growing(self) -> Iterator[Callable[[int], None]]:
        """Yield a function that holds more at each call, or raises `Overloaded`.

        All is released when the block ends.
        """
        own = 0

        def take(amount: int) -> None:
            nonlocal own
            with self._released:
                if not self._took(amount, own):
                    raise self._refusal()
                own += amount

        try:
            yield take
        finally:
            self._release(own)

    @contextmanager
    def wait_for(self, amount: int) -> Iterator[None]:
        """Take `amount`, blocking this thread until there is room."""
        with self._released:
            while not self._took(amount, 0):
                self._released.wait(POLL)
        try:
            yield
        finally:
            self._release(amount)

    def _took(self, amount: int, own: int) -> bool:
        # Taken before it is checked, so that two processes cannot both have the last of it.
        self._cells[self.cell] += amount
        if self.used <= max(self.capacity, own + amount):
            return True
        self._cells[self.cell] -= amount
        return False

    def _release(self, amount: int) -> None:
        with self._released:
            self._cells[self.cell] -= amount
            self._released.notify_all()

    def _refusal(self) -> Overloaded:
        return Overloaded(f"The server has too many {self._what}. Try again shortly.")
