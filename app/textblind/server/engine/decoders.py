"""The threads that decode images. A backlog or a very large image gets only the CPU time that others leave."""

import asyncio
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, suppress
from contextvars import copy_context

from textblind.inputs.images import PixelBudget
from textblind.models.runtime.device import cores
from textblind.support.callers import caller
from textblind.support.process import lower_thread_priority

CALLERS_AT_ONCE = 4  # with a backlog; each has as many threads as there are cores
MOST_FOREGROUND_PIXELS = 25_000_000


class _LargeImage(Exception):
    """The header shows that decoding would take long, so it starts again on a thread that yields to others."""


class Decoders:
    def __init__(self) -> None:
        self._cores = cores()
        self._foreground = ThreadPoolExecutor(self._cores + CALLERS_AT_ONCE, "decode")
        self._background = ThreadPoolExecutor(self._cores * CALLERS_AT_ONCE, "backlog", lower_thread_priority)
        self._slots: dict[str, asyncio.Semaphore] = {}  # of the callers that have work here
        self._unfinished = Counter[str]()

    async def run[T](self, work: Callable[[PixelBudget], T], budget: PixelBudget) -> T:
        """Return the result of `work`, which waits only behind the current caller's own, and for room in `budget`."""

        def only_small(pixels: int) -> AbstractContextManager[object]:
            if pixels > MOST_FOREGROUND_PIXELS:
                raise _LargeImage
            return budget(pixels)

        if not self._unfinished[caller.get()]:
            with suppress(_LargeImage):
                return await self._run(self._foreground, lambda: work(only_small))
        return await self._run(self._background, lambda: work(budget))

    async def _run[T](self, pool: ThreadPoolExecutor, work: Callable[[], T]) -> T:
        name, loop = caller.get(), asyncio.get_running_loop()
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
