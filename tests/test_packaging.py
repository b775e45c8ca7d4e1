import json
import os
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import servers
from cluster import TOKEN, Admin
from textblind.defense.circuit import Circuit
from textblind.support import extras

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
    assert not (data_dir / "circuits").exists()  # nothing was mined


def required(requirements, extras=("",), found=None):
    """The installed distributions that pip would take for `requirements`, by name."""
    found = {} if found is None else found
    for each in map(Requirement, requirements):
        wanted = not each.marker or any(each.marker.evaluate({"extra": extra}) for extra in extras)
        if wanted and (key := (each.name, *sorted(each.extras))) not in found:
            found[key] = distribution(each.name)
            required(found[key].requires or [], ("", *each.extras), found)
    return found


@pytest.fixture(scope="module")
def project():
    return tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]


@pytest.fixture(scope="module")
def base_install(project, tmp_path_factory):
    """The Python of a new environment with the wheel and only what it requires, linked to spare the download."""
    folder = tmp_path_factory.mktemp("base")
    python("-m", "venv", "--without-pip", folder / "venv")
    [site] = folder.glob("venv/lib/*/site-packages")
    python("-m", "pip", "install", "--no-deps", "--target", site, wheel(folder))
    for package in required(project["dependencies"]).values():
        for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / name).exists():
                (site / name).symlink_to(package.locate_file(name))
    return folder / "venv/bin/python"


def test_the_base_install_serves_classifies_and_mines(base_install, goose_cat, small, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(base_install))
    monkeypatch.chdir(tmp_path)
    assert "None None None" in python(
        "-c", "from importlib.util import *; print(*map(find_spec, ['matplotlib', 'kornia', 'pytest']))"
    )
    answer = python("-m", "textblind", "classify", goose_cat, "--label", "cat", "--label", "goose", "--json")
    assert json.loads(answer)["label"] == "cat"
    with servers.textblind(**small, admin_token=TOKEN) as server, Admin(server, ["cat", "goose"]) as admin:
        assert admin.post("/classify", files={"image": goose_cat.read_bytes()}, data={"labels": "cat"}).is_success
        assert (
            admin.wait(admin.submit(samples=8, check_samples=8, activate=False), seconds=400)["status"] == "succeeded"
        )


@pytest.mark.parametrize(
    ("extra", "arguments"),
    [("attack", "attack cat.jpg --label cat --label goose --output out"), ("report", "evaluate . --report out.html")],
)
def test_a_missing_extra_gets_one_line_with_the_command_to_run(
    base_install, project, goose_cat, tmp_path, extra, arguments
):
    shutil.copy(goose_cat, tmp_path)
    result = subprocess.run(
        [base_install, "-m", "textblind", *arguments.split()], cwd=tmp_path, capture_output=True, text=True
    )
    [line] = result.stderr.splitlines()
    assert result.returncode == 1 and f"pip install '.[{extra}]'" in line
    assert set(extras.PACKAGES[extra]) == {Requirement(each).name for each in project["optional-dependencies"][extra]}
