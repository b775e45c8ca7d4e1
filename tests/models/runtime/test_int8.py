import os
import platform
import subprocess
import sys
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn import functional as F

import checkpoints
from textblind import Settings
from textblind.models.backbone import Backbone
from textblind.models.dense import ACTIVATIONS, Dense
from textblind.models.runtime import int8, int8_check
from textblind.models.runtime.compiler import compile_blocks
from textblind.models.runtime.noise import noise

pytestmark = pytest.mark.skipif(not int8.int8_kernel(), reason="PyTorch has no int8 kernels for this CPU")

AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
SATURATING = """
import torch
from textblind.models.dense import Dense
from textblind.models.runtime import int8

weight = torch.randn(64, 64, generator=torch.Generator().manual_seed(0)).index_fill(0, torch.arange(8), 1)
y = int8.Int8Dense(Dense(weight), 8)(torch.ones(8, 64))
print(int8.int8_kernel(), bool((y - weight.sum(1)).abs().max() < 0.6))
"""


@pytest.mark.parametrize("kind", ["plain", "rotated", "gelu", "quick_gelu"])
@given(
    seed=st.integers(0, 2**32),
    size=st.floats(-4, 4).map(lambda power: 10**power),
    dtype=st.sampled_from([torch.bfloat16, torch.float32]),
)
def test_each_token_keeps_its_values_to_a_level_whatever_its_neighbours_hold(kind, seed, size, dtype):
    x = torch.randn(5, 64, generator=torch.Generator().manual_seed(seed)) * torch.tensor([[size], [1], [0], [1], [1]])
    x[3], x[4] = x[3].abs(), -x[4].abs()
    make = {"plain": int8.Int8Dense, "rotated": int8.RotatedInt8Dense}.get(kind, partial(int8.GeluInt8Dense, kind))
    x, layer = x.to(dtype), make(Dense(torch.eye(64)), rows=5).to(dtype)
    level = x.abs().amax(-1, keepdim=True).clamp(min=int(kind in ACTIVATIONS)) / 127
    # The weights are exact, but for rotated ones that share their 127 levels in pairs: 63.5 is rounded.
    of_weights = x.abs() / 127 if (kind, int8.int8_kernel()) == ("rotated", "paired") else 0

    assert ((layer(x) - ACTIVATIONS.get(kind, ACTIVATIONS["none"])(x)).abs() <= 2 * level + of_weights).all()
    assert torch.equal(layer(x)[1], layer(x[[1] * 5])[1])


def test_the_polynomial_follows_gelu_everywhere():
    x = torch.linspace(-50, 50, 20_001)
    torch.testing.assert_close(int8._polynomial_gelu(x), F.gelu(x), atol=1e-3, rtol=0)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="this is about x86")
def test_the_largest_products_do_not_overflow_with_only_avx2():
    output = subprocess.check_output([sys.executable, "-c", SATURATING], env=os.environ | AVX2, text=True)
    assert output.split() == ["paired", "True"]


@pytest.mark.parametrize("make", [checkpoints.transformers_clip, checkpoints.open_clip_siglip])
def test_both_towers_point_where_they_did_before_and_after_compiling(tmp_path, make):
    name, pixels = str(make(tmp_path)), noise(5, 64)[1:]
    exact, fast = (Backbone.load(Settings(model=name, precision=each, device="cpu")) for each in ("fp32", "int8"))

    assert (fast.runtime.precision, fast.fingerprint) == ("int8", exact.fingerprint)
    assert F.cosine_similarity(fast.text.sample(), exact.text.sample()).min() >= 0.995
    assert F.cosine_similarity(fast.tower(pixels), exact.tower(pixels)).min() >= 0.995
    assert compile_blocks(fast)
    assert F.cosine_similarity(fast.tower(pixels), exact.tower(pixels)).min() >= 0.995


def test_the_default_model_runs_in_int8_unasked(classifier, goose_cat):
    exact = Backbone.load(Settings(precision="fp32"))
    pixels = exact.inputs([exact.fit(Image.open(goose_cat))])

    assert classifier.model.runtime.precision == "int8"
    assert any(isinstance(layer, int8.Int8Dense) for layer in classifier.model.text.module.modules())
    assert F.cosine_similarity(classifier.model.text.sample(), exact.text.sample()).min() >= 0.999
    assert F.cosine_similarity(classifier.model.tower(pixels), exact.tower(pixels)) >= 0.999


@pytest.mark.parametrize("is_accurate", [True, False])
def test_any_model_gets_int8_only_if_it_stays_accurate_and_is_measured_once(small, tmp_path, monkeypatch, is_accurate):
    settings, pixels = Settings(model=small["model"], device="cpu", data_dir=tmp_path), noise(2, 64)
    exact = Backbone.load(settings.model_copy(update={"precision": "fp32"})).tower(pixels)
    if not is_accurate:
        monkeypatch.setattr(int8.Int8Dense, "forward", lambda self, x: torch.randn(*x.shape[:-1], len(self.bias)) * 9)
    first = Backbone.load(settings)
    monkeypatch.setattr(int8_check, "_slowdown", lambda: pytest.fail("measured again"))
    for backbone in first, Backbone.load(settings):
        assert backbone.runtime.int8 == is_accurate
        assert F.cosine_similarity(backbone.tower(pixels), exact).min() >= 0.995


def test_a_cpu_that_only_emulates_int8_does_not_get_it(small, tmp_path, monkeypatch):
    monkeypatch.setattr(int8_check, "_slowdown", lambda: 500)
    assert not Backbone.load(Settings(model=small["model"], device="cpu", data_dir=tmp_path)).runtime.int8
