"""The parts of a loaded checkpoint, and helpers that both libraries' adapters use."""

from typing import NamedTuple

from torch import Tensor, nn

from textblind.errors import UnsupportedModel
from textblind.models.dense import Activation, Dense
from textblind.models.preprocess import Preprocess
from textblind.models.text import TextEncoder
from textblind.models.tower import Tower


class Checkpoint(NamedTuple):
    tower: Tower
    preprocess: Preprocess
    text: TextEncoder
    logit_scale: float
    logit_bias: float | None  # only in models trained with a sigmoid loss


def dense(linear: nn.Linear, activation: Activation = "none") -> Dense:
    return Dense(linear.weight, linear.bias, activation)


def norm(source: nn.Module) -> nn.Module:
    """Return the same normalisation as a plain torch module, free of the source library's casts."""
    if isinstance(source, nn.Identity):
        return source
    assert isinstance(source, nn.LayerNorm)
    plain = nn.LayerNorm(list(source.normalized_shape), source.eps)
    plain.weight, plain.bias = source.weight, source.bias
    return plain


def mlp(before: nn.Module, fc1: nn.Linear, fc2: nn.Linear, activation: Activation) -> nn.Sequential:
    return nn.Sequential(norm(before), dense(fc1, activation), dense(fc2))


def scalar(parameter: Tensor | None) -> float | None:
    return None if parameter is None else parameter.item()


def require(name: str, conditions: dict[str, object]) -> None:
    """Raise `UnsupportedModel` unless all `conditions` hold. Each one's key says what is wrong if it does not."""
    if faults := [fault for fault, holds in conditions.items() if not holds]:
        raise UnsupportedModel(name, "; ".join(faults))
