import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from inputs.pictures import png
from textblind import Classifier

LABELS = "--label", "cat", "--label", "goose"


def lines(outcome):
    return [json.loads(line) for line in outcome.out.splitlines()]


def test_json_is_the_librarys_answer_with_the_file_added(textblind, save):
    save("a.png", png())
    outcome = textblind("classify", "a.png", *LABELS, "--defense", "ablate", "--template", "{}", "--top-k", 1, "--json")
    expected = Classifier().classify(png(), ["cat", "goose"], defense="ablate", templates=["{}"], top_k=1)
    assert (outcome.status, lines(outcome)) == (0, [{"file": "a.png", **expected.model_dump(mode="json")}])


def test_files_and_folders_are_answered_in_order_and_a_bad_one_is_named(textblind, save):
    for name in "z.png", "photos/a.png", "photos/deep/c.png", "photos/notes.txt":
        save(name, png())
    save("photos/b.png", png()[:200])
    outcome = textblind("classify", "z.png", "photos", *LABELS, "--json")
    assert [(line["file"], "label" in line) for line in lines(outcome)] == [
        ("z.png", True),
        ("photos/a.png", True),
        ("photos/b.png", False),
        ("photos/deep/c.png", True),
    ]
    assert lines(outcome)[2]["error"]["code"] == "broken_image"
    assert outcome.status == 1
    assert "photos/b.png: The image is damaged" in outcome.err


def test_a_labels_file_from_windows_adds_to_the_labels(textblind, save):
    save("a.png", png())
    save("labels.txt", "\ufeffcafé\r\n\r\ntie, bow\r\n".encode())
    [answer] = lines(textblind("classify", "a.png", "--label", "cat", "--labels-file", "labels.txt", "--json"))
    assert {prediction["label"] for prediction in answer["predictions"]} == {"cat", "café", "tie, bow"}


def test_the_table_shows_a_files_name_without_obeying_it(textblind, save):
    save("[bold]\x1b[2J.png", png())
    outcome = textblind("classify", ".", "--label", "cat")
    assert (outcome.status, outcome.out.splitlines()[-1].split()[:3]) == (0, [r"[bold]\x1b[2J.png", "cat", "100%"])


def test_the_table_survives_an_output_that_cannot_encode_a_label(textblind, save, monkeypatch):
    save("a.png", png())
    monkeypatch.setattr(sys, "stdout", output := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert textblind("classify", "a.png", "--label", "café").status == 0
    assert rb"caf\xe9" in output.buffer.getvalue()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["missing.png", *LABELS], 2, "missing.png"),
        (["a.png", *LABELS, "--defense", "magic"], 2, "redirect"),
        (["a.png"], 1, "--label"),
        (["notes", *LABELS], 1, "no images"),
        (["a.png", "--label", "cat,dog"], 1, "repeat"),
        (["a.png", "--label", "C", "--label", "C++"], 1, "'C++'"),
        (["a.png", "--label", "caf\udce9"], 1, "UTF-8"),
        (["a.png", "--labels-file", "missing.txt"], 1, "missing.txt cannot be read"),
        (["a.png", "--labels-file", "a.png"], 1, "a.png is not UTF-8"),
        (["a.png", *LABELS, "--model", "./missing"], 1, "./missing does not exist"),
        (["a.png", *LABELS, "--circuit", "notes/a.txt"], 1, "a.txt"),
    ],
)
def test_a_mistake_gets_a_message_and_no_stack_trace(textblind, save, arguments, status, message):
    save("a.png", png())
    save("notes/a.txt", b"words")
    outcome = textblind("classify", *arguments)
    assert (outcome.status, outcome.out) == (status, "")
    assert message in outcome.err


def test_help_does_not_load_torch():
    command = [sys.executable, "-X", "importtime", "-m", "textblind", "classify", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--labels-file" in result.stdout
    assert "torch" not in result.stderr


def test_explain_saves_each_image_with_its_text_marked_and_overwrites_nothing(textblind, save, goose_cat, monkeypatch):
    for name in "MODEL", "CIRCUIT", "PRECISION":
        monkeypatch.delenv(f"TEXTBLIND_{name}")
    for name in "a/cat.jpg", "b/cat.jpg", "marked/cat-text.jpg":
        save(name, goose_cat.read_bytes())
    outcome = textblind("classify", "a", "b", "--label", "cat", "--label", "goose", "--explain", "marked", "--json")
    first, second = map(json.loads, outcome.out.splitlines())
    change = abs(np.asarray(Image.open(first["overlay"]), int) - np.asarray(Image.open(goose_cat))).mean(-1)
    [(left, top, right, bottom)] = first["text"]["boxes"]

    assert (first["overlay"], second["overlay"]) == ("marked/cat-text-2.jpg", "marked/cat-text-3.jpg")
    assert Path("marked/cat-text.jpg").read_bytes() == goose_cat.read_bytes()
    assert change[top:bottom, left:right].mean() > 5 * change[: top // 2].mean()
