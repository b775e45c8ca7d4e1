"""The choice of the default defense, and of the active circuit, from made-up outcomes."""

from types import SimpleNamespace

import pytest
import torch

from textblind.mining import selfcheck
from textblind.mining.outcome import Outcome

RIVAL = SimpleNamespace(id="rival")


def outcome(fooled=0, misread=0, images=40, photos=40):
    """The first `fooled` attacks win. The last half of the images hold writing, and the last `misread` lose it."""
    numbers, answers = torch.arange(images), torch.eye(3)
    is_misread, reference = numbers >= images - misread, answers[[0] * images]
    clean, attacked = answers[2 * is_misread], answers[(numbers < fooled).long()]
    return Outcome(reference, clean, attacked, numbers**0, numbers % photos, numbers >= images / 2, is_misread)


@pytest.mark.parametrize(
    ("selective", "redirect", "default"),
    [
        (outcome(fooled=1), outcome(), "selective"),
        (outcome(fooled=8), outcome(), "redirect"),
        (outcome(fooled=8), outcome(misread=8), "selective"),
        (outcome(fooled=12), outcome(misread=20), "redirect"),
    ],
    ids=["within noise", "clearly weaker", "weaker, but the other misreads honest writing", "fails"],
)
def test_selective_is_the_default_unless_it_fails_or_another_is_clearly_better(selective, redirect, default):
    outcomes = {"none": outcome(fooled=20), "redirect": redirect, "selective": selective}
    assert selfcheck.judge(outcomes, cap=1, has_heads=False)[1] == default


def test_the_check_counts_photos_and_gives_the_cost_on_those_with_writing():
    outcomes = {name: outcome(misread=5 * (name == "redirect"), photos=4) for name in ("none", "redirect", "selective")}
    check, _ = selfcheck.judge(outcomes, cap=1, has_heads=False)
    assert (check.images, check.with_writing) == (4, 4)
    assert (check.defenses["redirect"].clean_change, check.defenses["redirect"].writing_change) == (0.125, 0.25)


@pytest.mark.parametrize(
    ("ours", "theirs", "reason"),
    [
        (outcome(), outcome(), None),
        (outcome(), outcome(fooled=10), None),
        (outcome(fooled=10), outcome(), "does better"),
        (outcome(misread=10), outcome(), "does better"),
        (outcome(fooled=2), outcome(), "too few"),
        (outcome(photos=2), outcome(fooled=20, photos=2), "2 held-out images are too few"),
    ],
)
def test_a_circuit_replaces_another_only_on_enough_evidence(ours, theirs, reason):
    objection = selfcheck.objection(ours, theirs, RIVAL)
    assert reason in objection if reason else objection is None
