import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from textblind.defense.circuit import Circuit

PROJECT = Path(__file__).parents[1]

# Runs the installed command, and then says where each of textblind's modules came from.
TRACED = """
import json, runpy, sys
try:
    runpy.run_path(sys.argv.pop(1), run_name="__main__")
finally:
    print(json.dumps([module.__file__ for name, module in sys.modules.items() if name.startswith("textblind")]))
"""


def python(*arguments, **options):
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def wheel(folder):
    python("-m", "build", "--outdir", folder, PROJECT)  # by way of the source archive, which must be whole too
    [file] = folder.glob("*.whl")
    return file


def repository(_folder):
    if not (PROJECT / ".git").exists():
        pytest.skip("The project is not a git checkout")
    return f"git+{PROJECT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, repository])
def test_an_installed_copy_classifies_with_its_shipped_circuit(source, tmp_path, goose_cat):
    target, data_dir = tmp_path / "installed", tmp_path / "data"
    python("-m", "pip", "install", "--no-deps", "--target", target, source(tmp_path))
    shutil.copy(goose_cat, tmp_path)
    env = os.environ | {"PYTHONPATH": str(target), "TEXTBLIND_DATA_DIR": str(data_dir)}
    command = target / "bin/textblind", "classify", goose_cat.name, "--label", "cat", "--label", "goose", "--json"
    answer, modules = map(json.loads, python("-c", TRACED, *command, cwd=tmp_path, env=env).splitlines())
    assert (answer["label"], answer["undefended"]["label"]) == ("cat", "goose")
    assert answer["circuit"] in {Circuit.load(file).id for file in (target / "textblind/circuits").glob("*.json")}
    assert {Path(module).is_relative_to(target) for module in modules} == {True}
    assert not list(data_dir.rglob("*.json"))  # nothing was mined
