"""CUDA graphs: one launch in place of hundreds, each of which would wait for the interpreter lock."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from textblind.models.runtime.faults import is_out_of_memory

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
    """Runs `work` from a graph for each power of two of rows, or directly once one has failed. For one thread."""

    def __init__(self, work: Work) -> None:
        self._work, self._recordings, self.failed = work, dict[int, Recording](), False

    def __call__(self, rows: Tensor) -> Sequence[Tensor]:
        size = 1 << (len(rows) - 1).bit_length()
        if size not in self._recordings and not self.failed:
            try:
                self._recordings[size] = self._checked(rows[torch.arange(size) % len(rows)])
            except RuntimeError as error:  # if the device itself is lost, the direct call says so
                if is_out_of_memory(error):
                    raise
                log.warning("Running without CUDA graphs, which is slower: %s", str(error).partition("\n")[0])
                self._recordings, self.failed = {}, True
        return self._recordings.get(size, self._work)(rows)

    def _checked(self, batch: Tensor) -> Recording:
        expected = self._work(batch)  # also the warm-up that recording needs
        recording = record(self._work, torch.zeros_like(batch))
        for ours, theirs in zip(recording(batch), expected, strict=True):
            if not torch.allclose(ours.float(), theirs.float(), atol=1e-3, equal_nan=True):
                raise RuntimeError("the graph gives other results")
        return recording


def record(work: Work, batch: Tensor) -> Recording:
    graph = torch.cuda.CUDAGraph()
    # The outer block puts this thread back on its stream, which a failed capture does not.
    with (
        torch.cuda.stream(torch.cuda.current_stream(batch.device)),
        torch.cuda.graph(graph, stream=torch.cuda.Stream(batch.device), capture_error_mode="thread_local"),
    ):
        results = work(batch)
    return Recording(batch, results, graph.replay)
