"""A model without its weights."""

from typing import NamedTuple

from textblind.models.preprocess import Preprocess


class Spec(NamedTuple):
    """Enough to fit an image for the model and to score what it saw, also in another process."""

    name: str
    preprocess: Preprocess
    exact: bool
    patch: int
    logit_scale: float
    logit_bias: float | None
