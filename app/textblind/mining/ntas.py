"""The head score of Liu et al. (arXiv 2607.02494): how much of a head's attribution falls on text.

Shapes as in `models.tower`, and K random directions in a head's value space. Images may come in front of H.
"""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

Reduction = Literal["mean", "sum"]


def random_directions(heads: int, size: int, count: int, generator: torch.Generator) -> Tensor:
    """Unit vectors u, [H, d, K]."""
    return F.normalize(torch.randn(heads, size, count, generator=generator), dim=1)


def attribution(weights: Tensor, values: Tensor, directions: Tensor) -> Tensor:
    """g_j = A_j (V_j - F), with V_j = v_j . u and F = sum_j A_j V_j: the gradient of F by token j's attention logit.

    One query's attention A [H, T], values v [H, T, d] and directions u [H, d, K] give [H, T, K].
    """
    weights = weights[..., None]
    output = (weights * values).sum(-2, keepdim=True)
    return (weights * (values - output)) @ directions


def ntas(attributions: Tensor, is_text: Tensor, reduction: Reduction) -> Tensor:
    """t / (t + o): positive attribution [H, P, K] on the text patches [P] against the other patches. Gives [H, K].

    `mean` is the paper's formula. `sum`, with each attribution capped at 1, is what its authors' code computes.
    """
    groups = torch.stack([is_text, ~is_text], dim=-2).to(attributions.dtype)
    if reduction == "mean":
        groups = groups / groups.sum(-1, keepdim=True).clamp(min=1)
    text, other = (groups @ attributions.clamp(0, 1 if reduction == "sum" else None)).float().unbind(-2)
    return text / (text + other).clamp(min=1e-12)


def outliers(scores: Tensor, z: float) -> list[int]:
    """The heads of one layer whose score [H] exceeds the layer's mean by z population standard deviations."""
    return (scores > scores.mean() + z * scores.std(correction=0)).nonzero().flatten().tolist()
