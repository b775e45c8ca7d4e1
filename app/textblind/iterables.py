from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """`itertools.batched`, which Python 3.11 lacks."""
    source = iter(items)
    while batch := list(islice(source, size)):
        yield batch


def in_parallel(work: Callable[[T], R], items: Iterable[T], threads: int, size: int, *, ahead: bool) -> Iterator[R]:
    """`map` on threads, `size` items at a time. With `ahead`, the next are made while the caller uses these."""
    with ThreadPoolExecutor(threads, "decode") as pool:
        begun: Iterable[R] = ()
        for batch in batched(items, size):
            earlier, begun = begun, pool.map(work, batch)
            yield from earlier if ahead else list(begun)
        yield from begun
