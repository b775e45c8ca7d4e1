import json

import pytest

from inputs.pictures import png
from textblind.inputs.policy import Policy


@pytest.fixture(autouse=True)
def _files(save):
    save("policy.yaml", b"rules:\n  pet: {any: [cat, dog], unless: [mug]}\n")
    for number in range(24):
        save(f"set/{'pets' if number < 4 else 'other'}/{number}.png", png(number))
    save("set/other/clip.mov", b"words")


def test_a_calibrated_policy_flags_no_more_than_was_asked(textblind, tmp_path):
    outcome = textblind("calibrate", "set", "--policy", "policy.yaml", "--false-alarms", 0.1, "--output", "new.json")
    assert outcome.status == 0 and "False alarms %" in outcome.out
    assert "'other' (20)" in outcome.err and "Too few images to tell its recall" in outcome.err
    assert Policy.of(tmp_path / "new.json").rules["pet"].unless == ["mug"]

    checked = textblind("classify", "set/other", "--policy", "new.json", "--json")
    answers = [json.loads(line) for line in checked.out.splitlines()]
    assert (checked.status, len(answers)) == (0, 20) and "pixel_attack_suspected" in answers[0]
    assert 1 <= sum(bool(each["flags"]) for each in answers) <= 2
    [figures] = json.loads(textblind("evaluate", "set", "--policy", "new.json", "--json").out)["rules"]
    assert (figures["breaking"], figures["others"]) == (4, 20) and 5 <= figures["false_alarms"] <= 10


def test_too_few_images_write_nothing(textblind, tmp_path):
    outcome = textblind("calibrate", "set", "--policy", "policy.yaml", "--output", "new.json")
    assert outcome.status == 1 and "needs 99" in outcome.err and not (tmp_path / "new.json").exists()


def test_a_table_and_an_overlay_come_from_a_policy_too(textblind, tmp_path):
    outcome = textblind("classify", "set/pets/0.png", "--policy", "policy.yaml", "--explain", "out", "--no-pixel-check")
    assert "Flags" in outcome.out and "Pixel attack" not in outcome.out and (tmp_path / "out/0-text.jpg").exists()


def test_a_labels_file_may_hold_phrasings(textblind, save):
    save("labels.yaml", b"pet: [cat, dog]\nbird: goose")
    answer = json.loads(textblind("classify", "set/pets/0.png", "--labels-file", "labels.yaml", "--json").out)
    assert {each["label"] for each in answer["predictions"]} == {"pet", "bird"}
