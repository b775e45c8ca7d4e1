"""A model without its weights."""

from typing import NamedTuple

from textblind.models.preprocess import Preprocess


class Spec(NamedTuple):
    """The facts needed to prepare an image for a model and to score its features, also in another process."""

    name: str
    preprocess: Preprocess
    exact: bool
    patch: int
    logit_scale: float
    logit_bias: float | None
