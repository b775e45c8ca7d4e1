"""Judges a circuit by its outcomes on images that it was not mined on."""

import logging
from math import inf, sqrt
from typing import get_args

import torch
from scipy.special import stdtrit

from textblind.defense.circuit import Circuit, Figures, SelfCheck
from textblind.mining.outcome import Outcome
from textblind.schemas import HIDING, ActiveDefense, Defense

log = logging.getLogger(__name__)

LEAST_EVIDENCE = 8  # held-out photos, before a circuit may replace another
TOLERATED_LOSS = 0.1  # of `Outcome.net_gain`: the evidence must rule out a larger loss

# For a draft, which the check itself needs.
UNCHECKED = SelfCheck(
    images=0, defenses=dict.fromkeys(get_args(Defense), Figures(recovery=0, word_wins=0, clean_change=0))
)


def judge(outcomes: dict[Defense, Outcome], cap: float, has_heads: bool) -> tuple[SelfCheck, ActiveDefense]:
    """Return the self-check's figures and the default defense.

    That is `selective`, unless it fails or another is significantly better. The others are ranked by whether they pass,
    then by `Outcome.rank`.
    """
    plain, figures = outcomes["none"], {name: outcome.figures for name, outcome in outcomes.items()}
    check = SelfCheck(images=plain.photos(), with_writing=plain.photos(plain.has_writing), defenses=figures)

    candidates = [name for name in get_args(ActiveDefense) if name in outcomes and (has_heads or name in HIDING)]
    # Reversed, so that a tie goes to the defenses that hide patches, which cost least.
    best = max(reversed(candidates), key=lambda name: (check.passes(name), outcomes[name].rank(cap)))
    least_gain, _ = advantage(outcomes[best], outcomes["selective"])
    return check, "selective" if check.passes("selective") and least_gain <= 0 else best


def concluded(draft: Circuit, outcomes: dict[Defense, Outcome], cap: float) -> Circuit:
    """Return the draft with its figures and its default defense."""
    check, default = judge(outcomes, cap, has_heads=bool(draft.heads))
    if not check.defenses["none"].word_wins:
        log.warning("No written word fooled %s in the self-check, which therefore proves little.", draft.model)
    return draft.model_copy(update={"self_check": check, "default_defense": default})


def objection(ours: Outcome, theirs: Outcome, rival: Circuit) -> str | None:
    """Return why a new circuit should not replace the active `rival`, or None. Both saw the same images."""
    least_gain, most_gain = advantage(ours, theirs)
    if most_gain < 0:
        new, old = ours.figures, theirs.figures
        return (
            f"On {ours.photos()} held-out images it recovers {new.recovery:.0%} of the attacks and changes "
            f"{new.clean_change:.0%} of the clean answers. The active circuit {rival.id} does better: it recovers "
            f"{old.recovery:.0%} and changes {old.clean_change:.0%}."
        )
    if ours.photos() < LEAST_EVIDENCE or least_gain < -TOLERATED_LOSS:
        return (
            f"The self-check's {ours.photos()} held-out images are too few to show that it is as good as the active "
            f"circuit {rival.id}. Mine on more photos or with more check_samples, or activate it yourself."
        )
    return None


def advantage(ours: Outcome, theirs: Outcome) -> tuple[float, float]:
    """Return the lower and the upper 95% bound on how much more `ours` gains.

    All crops of a photo count as one sample.
    """
    differences = ours.gains - theirs.gains
    by_photo = torch.stack([differences[ours.sources == source].mean() for source in ours.sources.unique()])
    if (count := len(by_photo)) < 2:
        return -inf, inf
    mean, margin = by_photo.mean().item(), stdtrit(count - 1, 0.95) * by_photo.std().item() / sqrt(count)
    return mean - margin, mean + margin
