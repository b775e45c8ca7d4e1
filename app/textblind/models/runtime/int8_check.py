"""Decides whether a tower runs in int8, by comparing it with fp32 on this machine. The result is kept in a file."""

import hashlib
import logging
import time
import timeit
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn import functional as F

from textblind.errors import InvalidInput
from textblind.models.dense import Dense
from textblind.models.runtime import int8
from textblind.support.files import write_atomically

log = logging.getLogger(__name__)

METHOD = 1  # raise it when int8.py or the check changes, so that kept results are measured again
LEAST_COSINE = 0.998
MOST_SLOWDOWN = 10  # a kernel that the CPU lacks is emulated, and hundreds of times slower


class Measurement(BaseModel):
    cosine: float  # between the embeddings in fp32 and in int8, on average
    slowdown: float  # of one product in int8 against fp32

    @property
    def passes(self) -> bool:
        return self.cosine >= LEAST_COSINE and self.slowdown <= MOST_SLOWDOWN


@torch.no_grad()
def quantize_if_accurate(
    tower: nn.Module, weights: str, layers: Callable[[], int8.Layers], embed: Callable[[], Tensor], data_dir: Path
) -> bool:
    """Put `layers` into the fp32 `tower` if that leaves the result of `embed` nearly the same. Return whether it does.

    `weights` is a digest of the tower's, under which the measurement is kept in `data_dir`.
    """
    file = data_dir / "int8" / f"{weights}-{arithmetic()}.json"
    with suppress(OSError, ValueError):
        if passes := Measurement.model_validate_json(file.read_bytes()).passes:
            int8.swap(tower, layers())
        return passes
    measured, originals = Measurement(cosine=0, slowdown=_slowdown()), {}
    if measured.slowdown <= MOST_SLOWDOWN:
        tower.eval()
        exact, originals = embed(), int8.swap(tower, layers())
        with suppress(AttributeError):  # a library's tower that reads a layer's weight itself
            measured.cosine = F.cosine_similarity(embed(), exact).mean().nan_to_num().item()
    if not measured.passes:
        log.info("A tower of this model stays out of int8, which does not suit it on this machine: %s", measured)
        int8.swap(tower, originals)
    if measured.slowdown <= MOST_SLOWDOWN:  # a busy machine can fake a slow kernel, so that verdict is not kept
        with suppress(InvalidInput):  # in a folder that cannot be written, it is measured at every start
            write_atomically(file, measured.model_dump_json())
    return measured.passes


def arithmetic() -> str:
    """Return a digest of all that decides int8's results, but for the weights."""
    facts = METHOD, torch.__version__, torch.backends.cpu.get_cpu_capability(), int8.int8_kernel()
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:8]


def _slowdown() -> float:
    exact, x = Dense(torch.ones(768, 768)), torch.ones(256, 768)

    def quickest(layer: Dense) -> float:
        # The time of this thread alone, to which waiting for a busy machine adds least.
        return min(timeit.repeat(lambda: layer(x), timer=time.thread_time, number=1, repeat=5))

    return quickest(int8.Int8Dense(exact, len(x))) / max(quickest(exact), 1e-6)
