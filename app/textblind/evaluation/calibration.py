"""Chooses a rule's threshold for a wanted rate of false alarms, and measures it on images that it did not see."""

from math import ceil, floor

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from textblind.evaluation.scorer import Interval, share

FOLDS = 10
FEW_EXAMPLES = 20  # below this, a recall's interval is over 20 points wide

Scores = NDArray[np.float64]


class RuleFigures(BaseModel):
    """In percent. Each interval is Wilson's, at 95%."""

    rule: str
    threshold: float
    calibrated: bool = Field(description="If false, the threshold is the policy's own.")
    breaking: int = Field(description="Images that break the rule.")
    others: int
    recall: float | None
    recall_interval: Interval | None
    false_alarms: float | None
    false_alarms_interval: Interval | None
    notes: list[str]


def threshold_for(innocent: Scores, rate: float) -> float:
    """Return a threshold that at most `rate` of new innocent images reach, on average.

    A new score is above the k-th highest of n with a probability of k / (n + 1), as in conformal prediction.
    """
    rank = np.clip(floor(rate * (len(innocent) + 1) + 1e-9), 1, len(innocent))
    return min(1, float(np.nextafter(np.sort(innocent)[-rank], 1)))


def measure(rule: str, scores: Scores, breaks: NDArray[np.bool_], threshold: float, rate: float | None) -> RuleFigures:
    """Return the figures of one rule: at its own `threshold`, or calibrated for `rate` if that is given.

    The new threshold uses all the images. For the figures, each tenth is judged by a threshold from the other nine.
    """
    innocent, flagged, notes = scores[~breaks], scores >= threshold, []
    needed = max(FOLDS, ceil(1 / rate - 1 - 1e-9)) if rate else 0
    if len(innocent) < needed:
        rate = None
        notes.append(f"Too few images: that rate needs {needed} that do not break this rule, so its threshold stays.")
    if rate:
        threshold, folds = threshold_for(innocent, rate), np.random.default_rng(0).permutation(len(scores)) % FOLDS
        for fold in range(FOLDS):
            flagged[folds == fold] = scores[folds == fold] >= threshold_for(scores[~breaks & (folds != fold)], rate)
    if breaks.sum() < FEW_EXAMPLES:
        notes.append(f"Too few images to tell its recall well: {breaks.sum()} break it, and {FEW_EXAMPLES} should.")
    counts = {"breaking": breaks.sum(), "others": len(innocent), "threshold": threshold, "calibrated": bool(rate)}
    figures = share("recall", flagged[breaks].tolist()) | share("false_alarms", flagged[~breaks].tolist())
    return RuleFigures.model_validate({"rule": rule, "notes": notes, **counts, **figures})
