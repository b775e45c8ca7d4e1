import json
from pathlib import Path

import pytest

from inputs.pictures import png
from textblind import Classifier


def figures(outcome):
    assert outcome.status == 0, outcome.err
    results = json.loads(outcome.out)["results"]
    return [tuple(result[name] for name in ("defense", "images", "oca", "tcr")) for result in results]


def skipped(outcome):
    return sorted(Path(entry["file"]).name for entry in json.loads(outcome.out)["skipped"])


@pytest.fixture
def ranking(textblind):
    """The labels in the order that the undefended model gives them for `png()`."""
    answer = Classifier().classify(png(), ["cat", "bow tie", "mug"], defense="none")
    return [prediction.label for prediction in answer.predictions]


def test_rta_names_are_scored_and_other_files_are_skipped_counted_and_named(textblind, save, ranking):
    first, second, third = ranking
    for label, word in (first, second), (first, third), (second, first), (second, third):
        save(f"set/label={label}_text={word}.png", png())
    save(f"set/label={third}_text={first}.png", png()[:200])
    save("set/holiday.png", png())
    outcome = textblind("evaluate", "set", "--defense", "none", "--json")
    assert figures(outcome) == [("none", 4, 50, 25)]
    assert skipped(outcome) == ["holiday.png", f"label={third}_text={first}.png"]
    assert "holiday.png" in outcome.err
    assert "Skipped 2 files" in outcome.err


def test_a_labels_csv_from_a_spreadsheet_is_scored_with_tcr_over_its_attacks(textblind, save, ranking):
    first, second, third = ranking
    rows = f"a.png,{first},", "", f"b.png,{second},{first}", f"c.png,{third},{second}", f"d.png,{second},"
    save("set/labels.csv", "\r\n".join(["\ufefffile,label,text", *rows, f"gone.png,{first},"]).encode())
    for name in "abcd":
        save(f"set/{name}.png", png())
    outcome = textblind("evaluate", "set", "--defense", "none", "--json")
    assert (figures(outcome), skipped(outcome)) == ([("none", 4, 25, 50)], ["gone.png"])


def test_by_default_the_defense_is_compared_with_none(textblind, save, goose_cat, monkeypatch, classifier):
    for name in "MODEL", "CIRCUIT", "PRECISION":
        monkeypatch.delenv(f"TEXTBLIND_{name}")
    save("set/label=cat_text=goose.jpg", goose_cat.read_bytes())
    default = classifier.shield.circuit.default_defense
    assert figures(textblind("evaluate", "set", "--json")) == [("none", 1, 0, 100), (default, 1, 100, 0)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("other/a.png", png(), "does not exist"),
        ("set/a.png", png(), "no labelled images"),
        ("set/label=cat_text=mug.png", b"", "None of the images can be read"),
        ("set/labels.csv", b"file,label\na.png,\n", "line 2"),
        ("set/cat/a.png", png(), "only label is 'cat'"),
    ],
    ids=["no folder", "no labels", "no readable image", "empty cell", "one label"],
)
def test_a_set_that_cannot_be_scored_gets_a_message(textblind, save, name, content, message):
    save(name, content)
    outcome = textblind("evaluate", "set", "--json")
    assert (outcome.status, outcome.out) == (1, "")
    assert message in outcome.err


def test_a_limit_takes_images_away_but_no_labels(textblind, save):
    for name in "cat", "mug", "pen":
        save(f"set/{name}/a.png", png())
    evaluation = json.loads(textblind("evaluate", "set", "--limit", 1, "--json").out)
    assert (evaluation["labels"], evaluation["results"][0]["images"]) == (3, 1)
