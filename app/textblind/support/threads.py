"""Runs work on threads, ahead of the code that needs its results."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor


def map_ahead[T, R](work: Callable[[T], R], items: Iterable[T], threads: int, ahead: int) -> Iterator[R]:
    """Yield `work` on each item, in order. At most `ahead` more items are taken than have been yielded."""
    pool = ThreadPoolExecutor(threads, "ahead")
    try:
        yield from pool.map(work, items, buffersize=ahead)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
