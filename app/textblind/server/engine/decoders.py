"""The threads that decode images. A caller with a backlog uses only the CPU time that others leave."""

import asyncio
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import copy_context
from typing import TypeVar

from textblind.models.runtime.device import cores
from textblind.support.callers import caller
from textblind.support.process import lower_thread_priority

T = TypeVar("T")

CALLERS_AT_ONCE = 4  # with a backlog; each has as many threads as there are cores


class Decoders:
    def __init__(self) -> None:
        self._cores = cores()
        self._foreground = ThreadPoolExecutor(self._cores + CALLERS_AT_ONCE, "decode")
        self._background = ThreadPoolExecutor(self._cores * CALLERS_AT_ONCE, "backlog", lower_thread_priority)
        self._slots: dict[str, asyncio.Semaphore] = {}  # of the callers that have work here
        self._unfinished = Counter[str]()

    async def run(self, work: Callable[[], T]) -> T:
        """Return the result of `work`, which waits only behind the current caller's own."""
        name, loop = caller.get(), asyncio.get_running_loop()
        pool = self._background if self._unfinished[name] else self._foreground
        slots = self._slots.setdefault(name, asyncio.Semaphore(self._cores))
        self._unfinished[name] += 1
        with ExitStack() as held:
            held.callback(self._finish, name)
            await slots.acquire()
            held.callback(slots.release)
            # A thread cannot be stopped, so a caller who hangs up keeps the slot until it has ended.
            running, release = pool.submit(copy_context().run, work), held.pop_all().close
        running.add_done_callback(lambda _: loop.call_soon_threadsafe(release))
        return await asyncio.wrap_future(running)

    def _finish(self, name: str) -> None:
        self._unfinished[name] -= 1
        if not self._unfinished[name]:
            del self._unfinished[name], self._slots[name]
