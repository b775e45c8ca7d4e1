from importlib import import_module
from pathlib import Path

import pytest

SCRIPTS = sorted(file.stem for file in (Path(__file__).parents[1] / "benchmarks").glob("*.py"))
SCRIPTS.remove("plain_server")  # it imports nothing of textblind, and serves when it is imported


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_benchmark_finds_the_names_that_it_imports(name):
    assert import_module(name).__doc__
