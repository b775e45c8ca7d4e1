"""The defenses, as pure functions of tensors. Shapes as in `models.tower`."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from textblind.defense.circuit import Head, Probe
from textblind.models.tower import Attend, Tower, attention
from textblind.schemas import Defense

ALWAYS_VISIBLE = 0.1  # the least text-like share of the patches, so that there is something left to classify


def normalised(tokens: Tensor) -> Tensor:
    """Layer norm without gain or bias, in fp32."""
    return F.layer_norm(tokens.float(), tokens.shape[-1:])


def text_patches(scores: Tensor, trigger: float, threshold: float) -> Tensor:
    """Text scores [B, P] to the patches that `redirect` hides."""
    floor = scores.quantile(ALWAYS_VISIBLE, dim=-1, keepdim=True).clamp(min=threshold)
    return (scores > floor) & (scores > trigger).any(-1, keepdim=True)


def remove_residue(undefended: Tensor, hidden: Tensor, echo: float, offset: Tensor) -> Tensor:
    """Unit embeddings [B, E] with and without the text patches, to one without the text's trace in the others.

    Visible patches attended to the writing in the trunk, so hiding it goes only most of the way. This goes the rest,
    and does nothing to an image in which nothing was hidden.
    """
    moved = hidden - undefended
    return F.normalize(hidden + echo * moved + moved.norm(dim=-1, keepdim=True) * offset, dim=-1)


def reweight_class_token(heads: Tensor, q: Tensor, k: Tensor, v: Tensor, chosen: Tensor, alpha: float) -> Tensor:
    """In `chosen` heads [B, H, 1, 1] the class token gives alpha to itself, and the rest to the patches as before."""
    from_patches = attention(q[:, :, :1], k[:, :, 1:], v[:, :, 1:])
    class_row = torch.where(chosen, torch.lerp(from_patches, v[:, :, :1], alpha), heads[:, :, :1])
    return torch.cat([class_row, heads[:, :, 1:]], dim=2)


def reweight_to_mean(heads: Tensor, means: Tensor, chosen: Tensor, alpha: float) -> Tensor:
    """With no class token to rest on, `chosen` heads give the share alpha to their mean output [H, 1, d]."""
    return torch.where(chosen, torch.lerp(heads, means, alpha), heads)


def ablate(heads: Tensor, chosen: Tensor) -> Tensor:
    """`chosen` heads output zero for every token."""
    return heads.masked_fill(chosen, 0)


class HeadEdits:
    """A circuit's heads as tensors, from which each batch gets attention functions of its own."""

    def __init__(self, tower: Tower, heads: Sequence[Head], alpha: float) -> None:
        self._tower, self._alpha = tower, alpha
        self.layers = sorted({head.layer for head in heads})
        positions = tower.stem.positions
        members = torch.zeros(len(tower.layers), tower.heads, 1, 1, dtype=torch.bool)
        means = torch.zeros(len(tower.layers), tower.heads, 1, positions.shape[-1] // tower.heads)
        for head in heads:
            members[head.layer, head.head] = True
            means[head.layer, head.head, 0] = torch.tensor(head.mean)
        self._members, self._means = members.to(positions.device), means.to(positions)

    def for_rows(self, defenses: Sequence[Defense]) -> dict[int, Attend]:
        """By layer, the attention that gives each row of a batch its own defense."""
        rows = [[defense == name for defense in defenses] for name in ("reweight", "ablate")]
        reweighted, ablated = torch.tensor(rows, device=self._members.device)[..., None, None, None]
        return {layer: partial(self._attend, layer, reweighted, ablated) for layer in self.layers}

    def _attend(self, layer: int, reweighted: Tensor, ablated: Tensor, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        heads, members = attention(q, k, v), self._members[layer]
        if self._tower.pool:
            heads = reweight_to_mean(heads, self._means[layer], reweighted & members, self._alpha)
        else:
            heads = reweight_class_token(heads, q, k, v, reweighted & members, self._alpha)
        return ablate(heads, ablated & members)


class Probes:
    """One of a circuit's directions as tensors."""

    def __init__(self, probes: Sequence[Probe], device: torch.device) -> None:
        self.layers = [probe.layer for probe in probes]
        self._weights = torch.tensor([probe.weights for probe in probes], device=device)
        self._bias = sum(probe.bias for probe in probes)

    def scores(self, tokens: Mapping[int, Tensor]) -> Tensor:
        """Normalised tokens [..., D], by layer, to the mean of the probes' scores [...]."""
        each = [tokens[layer] @ w.to(tokens[layer].device) for layer, w in zip(self.layers, self._weights, strict=True)]
        return (torch.stack(each).sum(0) + self._bias) / len(each)
