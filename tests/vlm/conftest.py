from functools import cache

import pytest

from textblind import Settings
from textblind.vlm.model import Vlm

from . import tiny


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return cache(lambda family: str(tiny.save(family, tmp_path_factory.mktemp(family))))


@pytest.fixture(scope="session", params=tiny.FAMILIES)
def vlm(request, tiny_folder):
    """Each family in turn, small and random."""
    return Vlm.load(Settings(model=tiny_folder(request.param), precision="fp32", device="cpu"))


@pytest.fixture(scope="session")
def smol_name():
    return "HuggingFaceTB/SmolVLM-256M-Instruct"
