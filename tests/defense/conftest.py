import pytest
import torch

import checkpoints
from textblind import Settings
from textblind.models.backbone import Backbone

TOWERS = {"class token": checkpoints.transformers_clip, "pooled": checkpoints.transformers_siglip}


@pytest.fixture(scope="module", params=TOWERS)
def backbone(request, tmp_path_factory):
    """A random backbone of each kind, in fp32: two blocks of four heads, and 16 patches."""
    folder = TOWERS[request.param](tmp_path_factory.mktemp("backbone"))
    return Backbone.load(Settings(model=str(folder), precision="fp32", device="cpu"))


@pytest.fixture
def pixels():
    return torch.randn(5, 64, 64, 3, generator=torch.Generator().manual_seed(0))
