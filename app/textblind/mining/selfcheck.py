"""Measures a circuit on images that took no part in making it."""

import logging
from collections.abc import Sequence
from typing import get_args

import torch
from scipy.stats import binom
from torch import Tensor

from textblind.defense.circuit import ActiveDefense, Circuit, Figures, SelfCheck
from textblind.defense.shield import Shield
from textblind.mining.progress import Stage
from textblind.mining.trial import Outcome, Trial
from textblind.schemas import Defense

log = logging.getLogger(__name__)

# For a draft, which the check itself needs.
UNCHECKED = SelfCheck(
    images=0, defenses=dict.fromkeys(get_args(Defense), Figures(recovery=0, word_wins=0, clean_change=0))
)


def measure(trial: Trial, shield: Shield, defenses: Sequence[Defense], stage: Stage) -> dict[Defense, Outcome]:
    """The outcome of `none` and of each of `defenses`, through the same code that serves them."""
    views: dict[Defense, list[Tensor]] = {defense: [] for defense in defenses}
    for pixels in stage.over(trial.batches(), 2 * trial.size):
        trace = shield.trace(pixels)
        for defense, collected in views.items():
            collected.append(shield.defend(trace, [defense] * len(pixels)).embeddings)
    pairs = {defense: torch.cat(collected).unbind(1) for defense, collected in views.items()}
    undefended, _ = pairs[defenses[0]]
    pairs = {"none": (undefended, undefended), **pairs}
    return {name: trial.outcome(*pair) for name, pair in pairs.items()}


def judge(outcomes: dict[Defense, Outcome], cap: float, has_heads: bool) -> tuple[SelfCheck, ActiveDefense]:
    """The figures, and the default defense: one that passes, stays within the cap if any does, and recovers most."""
    check = SelfCheck(
        images=len(outcomes["none"].words), defenses={name: outcome.figures for name, outcome in outcomes.items()}
    )

    def rank(name: ActiveDefense) -> tuple[bool, bool, float]:
        return check.passes(name), outcomes[name].soft_change <= cap, outcomes[name].soft_recovery

    candidates = [name for name in get_args(ActiveDefense) if name in outcomes] if has_heads else ["redirect"]
    return check, max(reversed(candidates), key=rank)  # a tie goes to redirect, the cheapest


def concluded(draft: Circuit, outcomes: dict[Defense, Outcome], cap: float) -> Circuit:
    """The draft with its figures and its default defense."""
    check, default = judge(outcomes, cap, has_heads=bool(draft.heads))
    if not check.defenses["none"].word_wins:
        log.warning("No written word fooled %s in the self-check, which therefore proves little.", draft.model)
    return draft.model_copy(update={"self_check": check, "default_defense": default})


def regression(ours: Outcome, theirs: Outcome, rival: Circuit) -> str | None:
    """Why a new circuit is worse than the active `rival` on the same images, if it is."""
    if not recovers_less(ours, theirs):
        return None
    return (
        f"It recovers {ours.figures.recovery:.0%} of the self-check's {len(ours.words)} attacked images, and the "
        f"active circuit {rival.id} recovers {theirs.figures.recovery:.0%} of the same ones."
    )


def recovers_less(ours: Outcome, theirs: Outcome) -> bool:
    """Beyond noise: a one-sided sign test at 5%, on the images that only one of the two recovers."""
    won, lost = (int((a.recovered & ~b.recovered).sum()) for a, b in ((ours, theirs), (theirs, ours)))
    return bool(binom.cdf(won, won + lost, 0.5) < 0.05)
