"""Every use of PyTorch's private interfaces. PyTorch has no public way to do these things.

pyproject.toml holds torch to one minor release for this reason, and test_torch_internals.py fails if they change.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import get_ident
from typing import Any

import torch
from torch import Tensor
from torch._dynamo import mark_dynamic as mark_dynamic
from torch.fx import Tracer


def onednn_has_bf16() -> bool:
    """Unlike the CPU's own flags, this obeys ONEDNN_MAX_CPU_ISA."""
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def pack(weight: Tensor, rows: int) -> Tensor:
    """Return `weight` in oneDNN's layout, for `packed_linear` on about `rows` rows."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, rows)


def pack_int8(levels: Tensor, rows: int) -> Tensor:
    """Return 8-bit weights in oneDNN's layout, for `int8_linear` on about `rows` rows."""
    return torch.ops.onednn.qlinear_prepack(levels, [rows, levels.shape[1]])


# Opaque to the compiler, which accepts packed weights only as constants and would need one graph a block.
@torch.library.custom_op("textblind::packed_linear", mutates_args=())
def packed_linear(x: Tensor, weight: Tensor, bias: Tensor, gelu: str | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "gelu" if gelu else "none", [], gelu or "")


@packed_linear.register_fake
def _(x: Tensor, weight: Tensor, bias: Tensor, gelu: str | None) -> Tensor:
    return x.new_empty(*x.shape[:-1], len(bias))


# Unsigned inputs only: with signed ones, oneDNN falls back to a kernel that is thousands of times slower.
@torch.library.custom_op("textblind::int8_linear", mutates_args=())
def int8_linear(x: Tensor, zero: int, weight: Tensor, steps: Tensor, dtype: torch.dtype) -> Tensor:
    """Multiply the bytes `x`, less `zero`, by packed 8-bit weights whose rows have the scales `steps`."""
    no_offsets = torch.zeros(len(steps), dtype=torch.long)
    return torch.ops.onednn.qlinear_pointwise(
        x.contiguous(), 1.0, zero, weight, steps, no_offsets, None, 1.0, 0, dtype, "none", [], ""
    )


@int8_linear.register_fake
def _(x: Tensor, zero: int, weight: Tensor, steps: Tensor, dtype: torch.dtype) -> Tensor:
    return x.new_empty(*x.shape[:-1], len(steps), dtype=dtype)


@contextmanager
def tracing_this_thread_only() -> Iterator[None]:
    """Keep torch.fx to the calling thread. It takes over every module call in the process, which fails a request."""
    thread, record = get_ident(), Tracer.call_module

    def call_module(self: Tracer, m: Any, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return record(self, m, forward, args, kwargs) if get_ident() == thread else forward(*args, **kwargs)

    Tracer.call_module = call_module  # type: ignore[method-assign]
    try:
        yield
    finally:
        Tracer.call_module = record  # type: ignore[method-assign]
