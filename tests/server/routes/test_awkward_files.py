"""Files in the shapes of public bug reports, on the real model, through each interface."""

import json
import sys

import pytest
from PIL import Image

from server.harness import serving
from textblind import TextblindError, cli

LABELS = ["dalmatian", "broccoli", "red truck", "orange truck", "star", "blank page"]


def expected(file):
    return {"d": "dalmatian", "f": "red truck", "w": "star"}[file.name[0]] if file.suffix != ".dng" else "raw"


def outcome(answer):
    return answer.get("label") or ("camera's raw file" in answer["error"]["message"] and "raw")


def test_each_gets_the_plain_files_answer_or_a_refusal_that_names_its_kind(classifier, data, monkeypatch, capsys):
    files = sorted(file for file in (data / "awkward").iterdir() if file.suffix != ".txt")
    in_python = [
        {"error": {"message": str(each)}} if isinstance(each, TextblindError) else each.model_dump()
        for each in classifier.classify_many(files, LABELS)
    ]
    with serving(classifier.settings.model_copy(update={"compile": False})) as api:
        api.load(classifier)
        over_http = api.batch([file.read_bytes() for file in files], LABELS).json()["results"]
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)  # the command sets it for its process
    options = [part for label in LABELS for part in ("--label", label)]
    monkeypatch.setattr(sys, "argv", ["textblind", "classify", str(data / "awkward"), "--json", *options])
    with pytest.raises(SystemExit):
        cli.main()
    printed = [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    for answers in in_python, over_http, printed:
        assert list(map(outcome, answers)) == list(map(expected, files))
