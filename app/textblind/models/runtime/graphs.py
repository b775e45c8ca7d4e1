"""CUDA graphs: one launch in place of hundreds, each of which would wait for the interpreter lock."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

log = logging.getLogger(__name__)

Work = Callable[[Tensor], Sequence[Tensor]]  # a batch to its results, each row on its own


class Recording(NamedTuple):
    """A recorded CUDA graph. `replay` reads `batch` and overwrites `results`."""

    batch: Tensor
    results: Sequence[Tensor]
    replay: Callable[[], None]

    def __call__(self, rows: Tensor) -> list[Tensor]:
        self.batch[: len(rows)] = rows
        self.replay()
        return [result[: len(rows)].clone() for result in self.results]


class Graphs:
    """Runs each of `works` from a graph for each power of two of rows, or directly where there is none.

    The graphs share one pool of memory, so only one thread at a time may use them.
    """

    def __init__(self, works: Mapping[str, Work]) -> None:
        self._works, self._recordings = works, dict[tuple[str, int], Recording]()
        self._record: Callable[[Work, Tensor], Recording] | None = None

    def __call__(self, name: str, rows: Tensor) -> Sequence[Tensor]:
        return self._recordings.get((name, padded(len(rows))), self._works[name])(rows)

    def record(self, name: str, batch: Tensor) -> bool:
        """Record a graph for as many rows as `batch` has, and return whether that worked. Record the largest first."""
        work, self._record = self._works[name], self._record or recorder(batch.device)
        try:
            expected = work(batch)  # also the warm-up that recording needs
            recording = self._record(work, torch.zeros_like(batch))
            for ours, theirs in zip(recording(batch), expected, strict=True):
                if not torch.allclose(ours.float(), theirs.float(), atol=1e-3, equal_nan=True):
                    raise RuntimeError("the graph gives other results")
        except RuntimeError as error:  # if the device itself is lost, the next direct call says so
            cause = str(error).partition("\n")[0]
            log.warning("Batches of %d run without a CUDA graph, which is slower: %s", len(batch), cause)
            self._record = None  # a failed capture may have left its pool unusable
            return False
        self._recordings[name, len(batch)] = recording
        return True


def padded(rows: int) -> int:
    """Return the size of the graph that runs so many rows."""
    return 1 << (rows - 1).bit_length()


def recorder(device: torch.device) -> Callable[[Work, Tensor], Recording]:
    """Return a function that records graphs on one stream, which lets them reuse each other's memory."""
    pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)

    def record(work: Work, batch: Tensor) -> Recording:
        graph = torch.cuda.CUDAGraph()
        # The outer block puts this thread back on its stream, which a failed capture does not.
        with (
            torch.cuda.stream(torch.cuda.current_stream(device)),
            torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"),
        ):
            results = work(batch)
        return Recording(batch, results, graph.replay)

    return record
