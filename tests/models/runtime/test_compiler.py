import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import torch
from torch.nn import functional as F

import checkpoints
from textblind import Settings
from textblind.defense.shield import Shield
from textblind.models.backbone import Backbone
from textblind.models.runtime.compiler import compile_blocks
from textblind.models.tower import Block

DEFENSES = ["reweight", "redirect", "ablate", "none", "redirect"]

WITHOUT_COMPILER = """
import sys, torch
from textblind import Settings
from textblind.models.backbone import Backbone
from textblind.models.runtime.compiler import compile_blocks

backbone, pixels = Backbone.load(Settings(model=sys.argv[1], device="cpu")), torch.ones(1, 64, 64, 3)
before = backbone.tower(pixels)
print(compile_blocks(backbone), torch.equal(backbone.tower(pixels), before))
"""


@pytest.mark.parametrize(
    ("make", "precision"), [(checkpoints.transformers_clip, "fp32"), (checkpoints.transformers_siglip, "bf16")]
)
def test_the_tower_gives_the_same_answers_before_during_and_after_compiling(tmp_path, make, precision):
    backbone = Backbone.load(Settings(model=str(make(tmp_path)), precision=precision, device="cpu"))
    shield = Shield(backbone, checkpoints.made_up_circuit(backbone, heads=[(0, 1)]))
    pixels = torch.randn(len(DEFENSES), 64, 64, 3, generator=torch.Generator().manual_seed(0))

    @torch.inference_mode()
    def embed(count):
        return shield(pixels[:count], DEFENSES[:count]).embeddings

    eager = {count: embed(count) for count in (1, 2, 5)}

    def check():
        for count, expected in eager.items():
            if precision == "fp32":
                torch.testing.assert_close(embed(count), expected, atol=1e-4, rtol=0)
            else:
                assert F.cosine_similarity(embed(count), expected, dim=-1).min() >= 0.999

    with ThreadPoolExecutor() as pool:
        compiling = pool.submit(compile_blocks, backbone)
        while wait([compiling], timeout=0.05).not_done:
            check()
    assert compiling.result()
    assert backbone.tower.run_block is not Block.forward
    check()


def test_the_tower_still_runs_with_no_cpp_compiler(tmp_path):
    folder = checkpoints.transformers_clip(tmp_path / "model")
    # A process and a cache of its own, or kernels that were compiled earlier would stand in for the compiler.
    environment = os.environ | {"CXX": str(tmp_path / "absent"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, "-c", WITHOUT_COMPILER, str(folder)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert result.stdout.split() == ["False", "True"]
    assert "Running uncompiled" in result.stderr
