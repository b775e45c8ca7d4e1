"""These fail when a release of PyTorch changes a private interface that textblind uses."""

import platform
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn import functional as F

from textblind.models.runtime.torch_internals import (
    int8_linear,
    pack,
    pack_int8,
    packed_linear,
    tracing_this_thread_only,
)

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN's packed weights are used only on x86")


@on_x86
@pytest.mark.parametrize("gelu", [None, "none", "tanh"])
def test_a_packed_layer_equals_the_plain_one(gelu):
    x, weight, bias = torch.randn(3, 8, 8, generator=torch.Generator().manual_seed(0))
    plain = F.linear(x, weight, bias[0])
    torch.testing.assert_close(
        packed_linear(x, pack(weight, 8), bias[0], gelu), F.gelu(plain, approximate=gelu) if gelu else plain
    )


@on_x86
def test_the_8_bit_product_is_exact():
    x, weight = torch.randint(-50, 50, (2, 32, 32), generator=torch.Generator().manual_seed(0))
    product = int8_linear((x + 128).byte(), 128, pack_int8(weight.char(), 32), torch.ones(32), torch.float32)
    assert torch.equal(product, (x @ weight.T).float())


def test_another_thread_runs_its_model_in_the_middle_of_a_trace():
    served, results = torch.nn.Sequential(torch.nn.ReLU()), []

    def traced(x):
        with ThreadPoolExecutor() as pool:
            results.append(pool.submit(served, torch.tensor([-1.0, 2.0])).result())
        return x

    with tracing_this_thread_only():
        torch.fx.symbolic_trace(traced)
    assert results[0].tolist() == [0, 2]
