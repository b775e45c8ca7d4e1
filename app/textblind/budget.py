"""Shared allowances, so that many legal requests together cannot exhaust the server."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Condition

from textblind.errors import Overloaded


class Budget:
    """An amount that callers hold for a while. One caller alone always fits: the limits on a request bound it."""

    def __init__(self, capacity: int, what: str) -> None:
        self.capacity, self.used, self._what = capacity, 0, what
        self._released = Condition()

    def check(self, amount: int = 1, *, own: int = 0) -> None:
        if not self._fits(amount, own):
            raise Overloaded(f"The server has too many {self._what}. Try again shortly.")

    @contextmanager
    def hold(self, amount: int) -> Iterator[None]:
        """Take `amount`, or refuse at once."""
        with self.tab() as take:
            take(amount)
            yield

    @contextmanager
    def tab(self) -> Iterator[Callable[[int], None]]:
        """A function that takes more each time it is called, or refuses. All is given back when the block ends."""
        own = 0

        def take(amount: int) -> None:
            nonlocal own
            with self._released:
                self.check(amount, own=own)
                self.used += amount
                own += amount

        try:
            yield take
        finally:
            self._release(own)

    @contextmanager
    def wait_for(self, amount: int) -> Iterator[None]:
        """Take `amount`, blocking this thread until there is room."""
        with self._released:
            self._released.wait_for(lambda: self._fits(amount, 0))
            self.used += amount
        try:
            yield
        finally:
            self._release(amount)

    def _fits(self, amount: int, own: int) -> bool:
        return self.used == own or self.used + amount <= self.capacity

    def _release(self, amount: int) -> None:
        with self._released:
            self.used -= amount
            self._released.notify_all()
