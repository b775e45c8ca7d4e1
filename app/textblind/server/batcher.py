"""The one thread that runs the model. It has no timer: whenever it is free, it takes what has arrived."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from threading import Condition, Thread
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
T = TypeVar("T")


class Batcher(Generic[Item, Result]):
    """Alternates one batch of items with one chore, so that neither kind of work can starve the other."""

    def __init__(self, run: Callable[[list[Item]], Sequence[Result]], size: int) -> None:
        self._run, self.size = run, size
        self._items: deque[tuple[Item, Future[Result]]] = deque()
        self._chores: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._arrival = Condition()
        Thread(target=self._serve, name="model", daemon=True).start()

    def submit(self, item: Item) -> Future[Result]:
        """The item's result, from whichever batch it joins. Cancel the future to withdraw the item."""
        return self._add(self._items, item)

    def call(self, chore: Callable[[], T]) -> Future[T]:
        """Run a short piece of other model work between two batches."""
        return self._add(self._chores, chore)

    def _add(self, queue: deque[tuple[T, Future[Any]]], work: T) -> Future[Any]:
        future: Future[Any] = Future()
        with self._arrival:
            queue.append((work, future))
            self._arrival.notify()
        return future

    def _serve(self) -> None:
        while True:
            with self._arrival:
                self._arrival.wait_for(lambda: self._items or self._chores)
            _settle(self._items, self.size, self._run)
            _settle(self._chores, 1, lambda chores: [chores[0]()])


def _settle(queue: deque[tuple[T, Future[Any]]], most: int, run: Callable[[list[T]], Sequence[Any]]) -> None:
    """Run the first `most` entries whose callers are still waiting, and hand each its result or the error."""
    taken: list[tuple[T, Future[Any]]] = []
    while queue and len(taken) < most:
        work, future = queue.popleft()
        if future.set_running_or_notify_cancel():
            taken.append((work, future))
    if not taken:
        return
    try:
        results = list(zip(taken, run([work for work, _ in taken]), strict=True))
    except Exception as error:
        for _, future in taken:
            future.set_exception(error)
    else:
        for (_, future), result in results:
            future.set_result(result)
