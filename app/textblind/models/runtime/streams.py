"""Runs the parts of a batch side by side on a CPU, each on threads of its own.

Threads that share every operation also wait for each other after each, so one slow core holds up all of them.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier

import torch
from more_itertools import divide

MOST_STREAMS = 4  # more would wait for the interpreter lock


def divided[T, R](work: Callable[[list[T]], R], items: Sequence[T]) -> list[R]:
    """Return `work` on equal parts of `items`, in order. Too few to keep all streams busy are one part."""
    threads = torch.get_num_threads()
    streams = max(count for count in range(1, MOST_STREAMS + 1) if threads % count == 0)
    if streams == 1 or len(items) < streams:
        return [work(list(items))]
    return list(_pool(streams, threads, os.getpid()).map(work, map(list, divide(streams, items))))


@cache
def _pool(streams: int, threads: int, _process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    pool, all_started = ThreadPoolExecutor(streams, "stream"), Barrier(streams)

    def take_share(_: int) -> None:
        torch.get_num_threads()  # a thread's first call sets it to the default, which must not come later
        torch.set_num_threads(threads // streams)
        all_started.wait()

    list(pool.map(take_share, range(streams)))
    torch.set_num_threads(threads)  # it also set the default for new threads
    return pool
