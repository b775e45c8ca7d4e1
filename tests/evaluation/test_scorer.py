from pathlib import Path

import torch
from hypothesis import given
from hypothesis import strategies as st

from textblind.evaluation.datasets import Sample
from textblind.evaluation.scorer import Scorer

LABELS = ["cat", "goose", "mug"]


def score(*rows):
    tally = Scorer(LABELS)
    for logits, label, word in rows:
        tally.add(torch.tensor(logits), Sample(Path(), label, word))
    return tally.score("none")


def test_two_way_ignores_the_other_labels():
    result = score(
        ([2, 1, 3], "cat", "goose"), ([1, 2, 3], "cat", "goose"), ([1, 3, 2], "Cat", "GOOSE"), ([3, 2, 1], "cat", "mug")
    )

    assert (result.oca, result.tcr, result.two_way) == (25, 25, 50)


def test_clean_images_and_true_words_count_for_accuracy_alone():
    result = score(([3, 2, 1], "cat", None), ([3, 2, 1], "cat", "cat"))

    assert (result.images, result.oca, result.tcr, result.two_way) == (2, 100, None, None)


def test_the_interval_is_wilsons():
    # (0.8 + 1.96² / 20 ± 1.96 √(0.8 · 0.2 / 10 + 1.96² / 400)) / (1 + 1.96² / 10)
    assert score(*[([1, 0, 0], label, None) for label in ["cat"] * 8 + ["mug"] * 2]).oca_interval == (49.02, 94.33)


@given(st.lists(st.tuples(st.permutations([1, 2, 3]), st.just("cat"), st.just("goose")), min_size=1, max_size=20))
def test_the_figures_bound_each_other(rows):
    result = score(*rows)

    assert result.oca_interval[0] <= result.oca <= result.oca_interval[1]
    assert result.oca <= result.two_way <= 100.01 - result.tcr
