"""Fixtures that run the `textblind` command."""

import sys
from typing import NamedTuple

import pytest
from PIL import Image

from textblind import cli


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def textblind(small, monkeypatch, capsys, tmp_path):
    """Runs the command on the small model, in an empty folder. What would print a stack trace fails the test."""
    for name, value in (small | {"precision": "fp32"}).items():
        monkeypatch.setenv(f"TEXTBLIND_{name.upper()}", str(value))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)  # the command sets it for its process
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["textblind", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        (out, err), code = capsys.readouterr(), ending.value.code
        return Outcome(1, out, err + code) if isinstance(code, str) else Outcome(code, out, err)

    return run


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)

    return save


@pytest.fixture(scope="session")
def on_reader(reader, reader_circuit, tmp_path_factory):
    """The options that run a command on the tiny model that reads."""
    reader_circuit.save(path := tmp_path_factory.mktemp("circuit") / "reader.json")
    return "--model", reader.model, "--circuit", path
