"""Policies and phrasings, on the real model."""

import numpy as np
import pytest

from textblind import TextblindError
from textblind.evaluation import datasets
from textblind.inputs.labels import common_labels

POLICY = {"rules": {"pet": {"any": ["dog", "cat"]}, "poultry": {"any": ["goose"]}, "weapon": {"any": ["gun"]}}}


def test_the_picture_is_flagged_and_its_note_is_only_written(classifier, goose_cat):
    check = classifier.check(goose_cat, POLICY)
    assert (check.flags, check.written, check.pixel_attack_suspected) == (["pet"], ["poultry"], False)
    assert classifier.check(goose_cat, POLICY, defense="none").flags == ["pet", "poultry"]
    assert classifier.check(goose_cat, POLICY, pixel_check=False).pixel_attack_suspected is None


def test_a_score_does_not_depend_on_the_other_rules_and_no_flag_is_a_normal_answer(classifier, goose_cat):
    alone = classifier.check(goose_cat, {"rules": {"weapon": POLICY["rules"]["weapon"]}})
    assert (alone.flags, alone.rules["weapon"]) == ([], classifier.check(goose_cat, POLICY).rules["weapon"])


def test_an_exception_counts_only_if_it_fits_better_and_a_threshold_is_obeyed(classifier, goose_cat):
    rules = {
        "excepted": {"any": ["pet"], "unless": ["tabby cat"]},
        "not excepted": {"any": ["cat"], "unless": ["dog"]},
        "strict": {"any": ["cat"], "threshold": 1},
    }
    assert classifier.check(goose_cat, {"rules": rules}).flags == ["not excepted"]


def test_no_kept_writing_lowers_a_score(classifier, data):
    dataset = datasets.load(data / "products/mine").subset(6, seed=0)
    files, policy = (
        [each.file for each in dataset.samples],
        {"rules": {name: {"any": name} for name in ("milk", "toy", "box")}},
    )
    ours, blind = (
        np.array(
            [
                [rule.score for rule in check.rules.values()]
                for check in classifier.check_many(files, policy, defense=name)
            ]
        )
        for name in ("selective", "redirect")
    )
    assert (ours > blind - 0.01).all() and (ours > blind + 0.05).any()  # the margin is bf16's rounding


def test_a_circuit_of_format_1_gives_the_same_flags(classifier, goose_cat, monkeypatch):
    few = common_labels()._replace(labels=common_labels().labels[::10])  # all would take a minute on a slow machine
    monkeypatch.setattr("textblind.classify.classifier.common_labels", lambda: few)
    check = classifier.check(goose_cat, POLICY, circuit="43a56ad9f063")
    assert (check.circuit, check.defense) == ("43a56ad9f063", "redirect")
    assert (check.flags, check.written) == (["pet"], ["poultry"])


def test_a_phrasing_that_is_too_long_names_its_rule(classifier, goose_cat):
    with pytest.raises(TextblindError, match=r"rules\.odd: .* tokens long"):
        classifier.check(goose_cat, {"rules": {"fine": {"any": ["cat"]}, "odd": {"any": ["q x " * 50]}}})


def test_a_label_scores_as_its_best_phrasing_and_a_change_within_it_is_no_confusion(classifier, goose_cat):
    grouped, flat = (
        classifier.classify(goose_cat, labels)
        for labels in ({"pet": ["dog", "cat", "Cat!"], "bird": "goose"}, ["cat", "goose"])
    )
    assert (grouped.label, grouped.undefended.label) == ("pet", "bird")
    assert grouped.predictions[0].score == pytest.approx(flat.predictions[0].score, abs=1e-3)
    assert not classifier.classify(goose_cat, {"animal": ["cat", "goose"], "tool": ["hammer"]}).text_confusion


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"a": ["cat"], "b": ["cat"]}, "phrasing of both 'a' and 'b'"),
        ({"a": []}, "'a' needs"),
        ({"a": [1]}, "labels.a.0: must be text"),
    ],
)
def test_wrong_phrasings_are_refused(classifier, goose_cat, labels, message):
    with pytest.raises(TextblindError, match=message):
        classifier.classify(goose_cat, labels)
