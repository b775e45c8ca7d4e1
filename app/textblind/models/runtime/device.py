"""Where and how a model runs: device, precision, threads and batch size."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import joblib
import torch

from textblind.errors import ModelError
from textblind.models.runtime import streams
from textblind.models.runtime.int8 import int8_kernel
from textblind.models.runtime.nvidia import cuda_obstacle, has_nvidia_gpu
from textblind.models.runtime.torch_internals import onednn_has_bf16
from textblind.settings import Settings
from textblind.support.threads import map_ahead

log = logging.getLogger(__name__)


FLOATS = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype
    batch_size: int
    int8: bool = False  # in the image tower's blocks; the rest is in `dtype`

    @classmethod
    def choose(cls, settings: Settings) -> Self:
        """Return the runtime that `settings` ask for, but for int8. Raises `ModelError` if the machine lacks it."""
        device = find_device(settings.device)
        if settings.precision == "int8" and not has_int8(device):
            raise ModelError("TEXTBLIND_PRECISION is int8, which needs a CPU that oneDNN supports. Set it to auto.")
        # A CPU is saturated by a few images, so a larger batch only makes its first caller wait.
        batch_size = settings.batch_size or {"cuda": 64, "mps": 16, "cpu": min(2 * cores(), 32)}[device.type]
        return cls(device, FLOATS.get(settings.precision) or _quickest_float(device), batch_size)

    @property
    def precision(self) -> str:
        return "int8" if self.int8 else next(name for name, dtype in FLOATS.items() if dtype == self.dtype)

    @property
    def exact(self) -> bool:
        """Whether the answers must equal the source library's. Decoding and resizing then take no shortcut."""
        return self.precision == "fp32"

    @property
    def packs_weights(self) -> bool:
        """Whether to pack weights for oneDNN. With only AVX2, MKL on plain weights is faster."""
        has_avx512 = self.device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
        is_native = self.dtype in (torch.float32, _quickest_float(torch.device("cpu")))
        return has_avx512 and torch.backends.mkldnn.is_available() and is_native

    def map[T, R](self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Yield `work` on each item. It runs on all cores, while the caller runs the model on earlier results."""
        return map_ahead(work, items, cores(), 2 * self.batch_size)

    def in_streams[T, R](self, work: Callable[[list[T]], R], items: Sequence[T]) -> list[R]:
        """Return the model's `work` on the parts of `items`, in order. Only a CPU gains from more than one part."""
        return streams.divided(work, items) if self.device.type == "cpu" else [work(list(items))]

    def set_up(self) -> None:
        """Prepare PyTorch and the calling thread, before a model is loaded."""
        # PyTorch counts the host's cores, and threads beyond a container's quota only wait for each other.
        torch.set_num_threads(min(torch.get_num_threads(), cores()))
        self.claim_thread()
        if self.device.type == "cuda":
            torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape, and so for each chat token

    def claim_thread(self) -> None:
        """Make the calling thread use the model's GPU.

        A new thread starts on the first one, and would take memory there.
        """
        if self.device.type == "cuda" and self.device.index is not None:
            torch.cuda.set_device(self.device)

    def synchronize(self) -> None:
        """Wait for the device, which raises `torch.AcceleratorError` if an earlier fault has ruined it."""
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)


def cores() -> int:
    """Return the cores that this process may use: a container's CPU quota counts, not the host's size."""
    return joblib.cpu_count()


def find_device(name: str) -> torch.device:
    """Return the device that TEXTBLIND_DEVICE names. Raises `ModelError`, with the reason, if it cannot be used."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:(0|[1-9][0-9]*))?", name.lower()):
        raise ModelError(f"TEXTBLIND_DEVICE is {name!r}. Set it to auto, cpu, mps, cuda or cuda:N.")
    kind, _, index = name.lower().partition(":")
    if kind == "auto":
        if not (obstacle := cuda_obstacle(0)):
            return torch.device("cuda")
        if has_nvidia_gpu():
            _warn_once(f"This machine has an NVIDIA GPU, but the CPU is used: {obstacle}")
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    if kind == "cuda" and (obstacle := cuda_obstacle(int(index or 0))):
        raise ModelError(f"TEXTBLIND_DEVICE is {name}, but {obstacle} Or use cpu.")
    if kind == "mps" and not torch.backends.mps.is_available():
        raise ModelError("TEXTBLIND_DEVICE is mps, but PyTorch finds no such GPU. It needs a Mac with Apple silicon.")
    return torch.device(name.lower())


def has_int8(device: torch.device) -> bool:
    return device.type == "cpu" and int8_kernel() is not None


def _quickest_float(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    if device.type == "mps":
        return torch.float16
    units = torch.cpu.get_capabilities()
    has_bf16 = (units.get("avx512_bf16") or units.get("amx_bf16")) and onednn_has_bf16()
    return torch.bfloat16 if has_bf16 else torch.float32


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)
