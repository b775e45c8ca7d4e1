"""The threads that decode images. A caller with a backlog uses only the CPU time that others leave."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar
from weakref import WeakValueDictionary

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
        self._slots = WeakValueDictionary[str, asyncio.Semaphore]()  # of the callers that are decoding

    async def run(self, work: Callable[[], T]) -> T:
        """Return the result of `work`, which waits only behind the current caller's own."""
        pool = self._background if caller.get() in self._slots else self._foreground
        slots = self._slots.setdefault(caller.get(), asyncio.Semaphore(self._cores))
        try:
            async with slots:
                return await asyncio.wrap_future(pool.submit(copy_context().run, work))
        finally:
            del slots  # an error's traceback would keep it
