"""Where and how a model runs: device, precision, threads and batch size."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import joblib
import torch

from textblind.errors import ModelError
from textblind.settings import Precision, Settings
from textblind.support.threads import map_ahead

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype
    batch_size: int
    asked: Precision = "auto"
    int8: bool = False  # in the image tower's blocks; the rest is in `dtype`

    @classmethod
    def choose(cls, settings: Settings) -> Self:
        """Return the runtime that `settings` ask for. Raises `ModelError` if this machine cannot give it."""
        device = find_device(settings.device)
        if settings.precision == "int8" and not _has_int8(device):
            raise ModelError("TEXTBLIND_PRECISION is int8, which needs an x86 CPU with AVX-512 VNNI. Set it to auto.")
        bf16 = _has_bf16(device) if settings.precision in ("auto", "int8") else settings.precision == "bf16"
        # A CPU is saturated by a few images, so a larger batch only makes its first caller wait.
        batch_size = settings.batch_size or (64 if device.type == "cuda" else min(2 * cores(), 32))
        return cls(device, torch.bfloat16 if bf16 else torch.float32, batch_size, settings.precision)

    def quantized(self, *, proven: bool) -> Self:
        """Return this runtime in int8 if that was asked for, or if `auto` was and the weights are `proven` accurate in
        it.
        """
        return replace(self, int8=self.asked == "int8" or (self.asked == "auto" and proven and _has_int8(self.device)))

    @property
    def precision(self) -> str:
        return "int8" if self.int8 else "bf16" if self.dtype == torch.bfloat16 else "fp32"

    @property
    def exact(self) -> bool:
        """Whether the answers must equal the source library's. Decoding and resizing then take no shortcut."""
        return self.precision == "fp32"

    @property
    def packs_weights(self) -> bool:
        """Whether to pack weights for oneDNN. With only AVX2, MKL on plain weights is faster."""
        in_bf16 = self.dtype == torch.bfloat16
        has_avx512 = self.device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
        return has_avx512 and torch.backends.mkldnn.is_available() and (not in_bf16 or _has_bf16(self.device))

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Yield `work` on each item. It runs on all cores, while the caller runs the model on earlier results."""
        return map_ahead(work, items, cores(), 2 * self.batch_size)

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


def fit_threads() -> None:
    """Limit PyTorch's threads to `cores`. It counts the host's, and threads beyond a quota only wait for each other."""
    torch.set_num_threads(min(torch.get_num_threads(), cores()))


def find_device(name: str) -> torch.device:
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9][0-9]*))?", name.lower()):
        raise ModelError(f"TEXTBLIND_DEVICE is {name!r}. Set it to auto, cpu, cuda or cuda:N.")
    kind, _, index = name.lower().partition(":")
    if kind == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if kind == "cuda" and not (torch.cuda.is_available() and int(index or 0) < torch.cuda.device_count()):
        raise ModelError(f"TEXTBLIND_DEVICE is {name}, but PyTorch finds no such GPU. Check the driver, or use cpu.")
    return torch.device(name.lower())


def _has_int8(device: torch.device) -> bool:
    """Return whether the device has VNNI. Without it x86 sums 8-bit products in 16 bits, which overflow."""
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_vnni"))


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
