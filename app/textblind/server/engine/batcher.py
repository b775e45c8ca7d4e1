"""The one thread that runs the model. It has no timer: whenever it is free, it takes what has arrived."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Condition, Semaphore, Thread
from typing import Any

from textblind.support.callers import FairQueue, Sharing

ON_THE_DEVICE = 2  # batches: a GPU works on one while the next is uploaded


class Batcher[Item, Result]:
    """Alternates one batch of items with one other call, so that neither kind of work can starve the other.

    Callers take turns. While there are several, each gets a quarter of a batch at most, so that none waits long.

    `begin` gives the device a batch, and returns a function that waits for its results. Another thread calls that.
    """

    def __init__(self, begin: Callable[[list[Item]], Callable[[], Sequence[Result]]], size: int) -> None:
        self._begin, self.size = begin, size
        self._items: FairQueue[tuple[Item, asyncio.Future[Result]]] = FairQueue()
        self._calls: FairQueue[tuple[Callable[[], Any], asyncio.Future[Any]]] = FairQueue()
        self.sharing = Sharing()
        self._arrival, self._room = Condition(), Semaphore(ON_THE_DEVICE)
        self._finisher = ThreadPoolExecutor(1, "finish")

    def start[T](self, first: Callable[[], T]) -> Future[T]:
        """Start the thread, with `first` as its first work."""
        outcome: Future[T] = Future()
        Thread(target=self._serve, args=[first, outcome], name="model", daemon=True).start()
        return outcome

    def submit(self, item: Item) -> asyncio.Future[Result]:
        """Queue `item`, and return the future of its result. Cancelling the future withdraws the item."""
        return self._add(self._items, item)

    def call[T](self, call: Callable[[], T]) -> asyncio.Future[T]:
        """Run a short piece of other model work between two batches."""
        return self._add(self._calls, call)

    def _add[T](self, queue: FairQueue[tuple[T, asyncio.Future[Any]]], work: T) -> asyncio.Future[Any]:
        future = asyncio.get_running_loop().create_future()
        with self._arrival:
            self.sharing.note_use()
            queue.add((work, future))
            self._arrival.notify()
        return future

    def _serve[T](self, first: Callable[[], T], outcome: Future[T]) -> None:
        _run_into(outcome, first)
        while True:
            with self._arrival:
                self._arrival.wait_for(lambda: self._items or self._calls)
            if self._items:
                self._begin_batch()
            self._run_call()

    def _begin_batch(self) -> None:
        self._room.acquire()  # first, so that whatever arrives meanwhile still joins this batch
        items, futures = self._take(
            self._items, self.size, max(1, self.size // 4) if self.sharing.is_shared() else self.size
        )
        begun: Future[Callable[[], Sequence[Result]]] = Future()  # carries an error to the other thread, too
        _run_into(begun, lambda: self._begin(items) if items else list)
        finished = self._finisher.submit(_settle, futures, lambda: begun.result()())
        finished.add_done_callback(lambda _: self._room.release())

    def _run_call(self) -> None:
        calls, futures = self._take(self._calls, 1, 1)
        _settle(futures, lambda: [call() for call in calls])

    def _take[T](
        self, queue: FairQueue[tuple[T, asyncio.Future[Any]]], most: int, each: int
    ) -> tuple[list[T], list[asyncio.Future[Any]]]:
        """Remove the next entries, and return those whose callers are still waiting."""
        with self._arrival:
            entries = [(work, future) for work, future in queue.take(most, each) if not future.cancelled()]
        return [work for work, _ in entries], [future for _, future in entries]


def _run_into[T](future: Future[T], work: Callable[[], T]) -> None:
    try:
        future.set_result(work())
    except Exception as error:
        future.set_exception(error)


def _settle(futures: list[asyncio.Future[Any]], run: Callable[[], Sequence[Any]]) -> None:
    """Hand each future its result or the error. The event loop is woken once for them all."""
    if not futures:
        return
    try:
        outcomes = [(future, future.set_result, result) for future, result in zip(futures, run(), strict=True)]
    except Exception as error:
        outcomes = [(future, future.set_exception, error) for future in futures]

    def deliver() -> None:
        for future, settle, outcome in outcomes:
            if not future.cancelled():
                settle(outcome)

    futures[0].get_loop().call_soon_threadsafe(deliver)
