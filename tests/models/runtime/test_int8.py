import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn import functional as F

import checkpoints
from textblind import Settings
from textblind.errors import ModelError
from textblind.models.backbone import Backbone
from textblind.models.dense import Dense
from textblind.models.runtime import int8
from textblind.models.runtime.compiler import compile_blocks, noise
from textblind.models.runtime.device import Runtime

needs_vnni = pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx512_vnni"), reason="this CPU has no VNNI")


@needs_vnni
@given(
    seed=st.integers(0, 2**32),
    size=st.floats(-4, 4).map(lambda power: 10**power),
    dtype=st.sampled_from([torch.bfloat16, torch.float32]),
)
def test_each_token_keeps_its_values_to_a_level_whatever_its_neighbours_hold(seed, size, dtype):
    x = torch.randn(5, 64, generator=torch.Generator().manual_seed(seed)) * torch.tensor([[size], [1], [0], [1], [1]])
    x[3], x[4] = x[3].abs(), -x[4].abs()
    x, layer = x.to(dtype), int8.Int8Dense(Dense(torch.eye(64)), rows=5).to(dtype)
    level = x.abs().amax(-1, keepdim=True) / 127

    assert ((layer(x) - x).abs() <= 2 * level).all()
    assert torch.equal(layer(x)[1:2], layer(x[1:2]))


@needs_vnni
@pytest.mark.parametrize("make", [checkpoints.transformers_clip, checkpoints.open_clip_siglip])
def test_a_tower_points_where_it_did_before_and_after_compiling(tmp_path, make):
    name, pixels = str(make(tmp_path)), noise(5, 64)[1:]
    exact, fast = (Backbone.load(Settings(model=name, precision=each, device="cpu")) for each in ("fp32", "int8"))

    assert (fast.runtime.precision, fast.fingerprint) == ("int8", exact.fingerprint)
    assert F.cosine_similarity(fast.tower(pixels), exact.tower(pixels)).min() >= 0.995
    assert compile_blocks(fast)
    assert F.cosine_similarity(fast.tower(pixels), exact.tower(pixels)).min() >= 0.995


@needs_vnni
def test_only_proven_weights_run_in_int8_unasked(classifier, small, goose_cat):
    exact = Backbone.load(Settings(precision="fp32"))
    pixels = exact.inputs([exact.fit(Image.open(goose_cat))])

    assert classifier.model.runtime.precision == "int8"
    assert F.cosine_similarity(classifier.model.tower(pixels), exact.tower(pixels)) >= 0.999
    assert Backbone.load(Settings(model=small["model"])).runtime.precision != "int8"


def test_a_cpu_without_vnni_never_runs_in_int8(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True})

    assert Runtime.choose(Settings(device="cpu")).quantized(proven=True).precision == "fp32"
    with pytest.raises(ModelError, match="VNNI"):
        Runtime.choose(Settings(device="cpu", precision="int8"))
