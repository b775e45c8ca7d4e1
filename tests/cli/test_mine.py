import json
import os
from pathlib import Path

import pytest

from inputs.pictures import png
from textblind.defense.circuit import Circuit, SelfCheck


@pytest.fixture
def mine(textblind, save):
    save("words.txt", b"\xef\xbb\xbfcat\r\n\r\ngoose\r\nmug\r\n")
    quickly = "--samples", 16, "--set", "check_samples=8", "--vocabulary", "words.txt"
    return lambda *arguments: textblind("mine", *quickly, *arguments)


def test_the_circuit_that_is_written_is_the_one_that_classify_then_uses(mine, textblind, save):
    outcome, circuit = mine("--output", "new/circuit.json"), Circuit.load(Path("new/circuit.json"))
    assert outcome.status == bool(circuit.failure)
    assert f"Wrote circuit {circuit.id} to new/circuit.json" in outcome.out
    save("a.png", png())
    answer = textblind("classify", "a.png", "--label", "cat", "--circuit", "new/circuit.json", "--json")
    assert json.loads(answer.out)["circuit"] == circuit.id


def test_a_circuit_that_fails_its_self_check_is_written_and_the_exit_is_1(mine, monkeypatch):
    monkeypatch.setattr(SelfCheck, "passes", lambda self, defense: False)
    outcome = mine("--output", "circuit.json")
    assert outcome.status == 1
    assert Circuit.load(Path("circuit.json")).failure in outcome.err


def test_the_seed_decides_the_circuit(mine):
    def mined(seed):
        mine("--seed", seed, "--output", "circuit.json")
        return Circuit.load(Path("circuit.json")).id

    assert mined(1) == mined(1) != mined(2)


def test_unreadable_photos_are_skipped_counted_and_named(mine, save):
    for seed in range(12):
        save(f"photos/{seed}.png", png(seed))
    save("photos/cut.png", png()[:200])
    save("photos/empty.png", b"")
    outcome = mine("--images", "photos", "--output", "circuit.json")
    assert "Skipped 2 unreadable files" in outcome.out
    assert "cut.png" in outcome.err
    assert "empty.png" in outcome.err


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--images", "missing"], 2, "missing"),
        (["--images", "."], 1, "at least 10 photos"),
        (["--seed", -1], 1, "seed"),
        (["--recipe", "magic"], 1, "paper"),
        (["--vocabulary", os.devnull], 1, "has no words"),
        (["--set", "speed=9"], 1, "speed"),
        (["--output", "words.txt/circuit.json"], 1, "cannot be written"),
    ],
)
def test_a_mistake_gets_a_message_and_writes_nothing(mine, arguments, status, message):
    outcome = mine("--output", "circuit.json", *arguments)
    assert (outcome.status, Path("circuit.json").exists()) == (status, False)
    assert message in outcome.err
