"""Shared allowances, so that legal requests cannot exhaust the server, nor one caller crowd out another."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from mmap import mmap
from threading import Condition

from textblind.errors import Overloaded
from textblind.support.callers import caller

POLL = 0.02  # seconds; another process cannot announce that it has made room
ACCOUNTS = 8_192  # callers are spread over these by a hash, which is the same in all forks


class Budget:
    """An allowance of `capacity` for one caller, and of twice that for all together.

    A caller may hold as much as it leaves free of the whole (Choudhury and Hahne's dynamic threshold), so the one that
    holds most is refused first. A request that is alone always fits, since its own limits bound it.

    It can span forked `processes`, each of which sets `process` to a number of its own. None waits for another's lock.
    """

    def __init__(self, capacity: int, what: str, processes: int = 1) -> None:
        self.capacity, self._what, self._processes, self.process = capacity, what, processes, 0
        size = 8 * processes * (1 + ACCOUNTS)  # account 0 is the total
        memory = mmap(-1, size) if processes > 1 else bytearray(size)  # forks share the first and copy the second
        self._cells, self._released = memoryview(memory).cast("q"), Condition()

    @property
    def used(self) -> int:
        return self._held(0)

    def check(self) -> None:
        """Raise `Overloaded` if the current caller could hold nothing more."""
        with self.hold(1):
            pass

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
        account, own = _account(), 0

        def take(amount: int) -> None:
            nonlocal own
            with self._released:
                if not self._took(account, amount, own):
                    raise Overloaded(f"The server has too many {self._what}. Try again shortly.")
                own += amount

        try:
            yield take
        finally:
            self._release(account, own)

    @contextmanager
    def wait_for(self, amount: int) -> Iterator[None]:
        """Take `amount`, blocking this thread until there is room."""
        account = _account()
        with self._released:
            # A caller's first amount needs only room in the whole, or a large one could wait for ever.
            while not self._took(account, amount, 0, is_fair=not self._held(account)):
                self._released.wait(POLL)
        try:
            yield
        finally:
            self._release(account, amount)

    def _took(self, account: int, amount: int, own: int, *, is_fair: bool = False) -> bool:
        # Taken before it is checked, so that two processes cannot both have the last of it.
        self._add(account, amount)
        used = self.used
        if used == own + amount or used + (0 if is_fair else self._held(account)) <= 2 * self.capacity:
            return True
        self._add(account, -amount)
        return False

    def _release(self, account: int, amount: int) -> None:
        with self._released:
            self._add(account, -amount)
            self._released.notify_all()

    def _add(self, account: int, amount: int) -> None:
        for each in 0, account:
            self._cells[each * self._processes + self.process] += amount

    def _held(self, account: int) -> int:
        return sum(self._cells[account * self._processes : (account + 1) * self._processes])


def _account() -> int:
    return 1 + hash(caller.get()) % ACCOUNTS
