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
    """Return which patches [B, P] are text, given their text scores. An image has none unless one passes `trigger`."""
    floor = scores.quantile(ALWAYS_VISIBLE, dim=-1, keepdim=True).clamp(min=threshold)
    return (scores > floor) & (scores > trigger).any(-1, keepdim=True)


def remove_residue(undefended: Tensor, hidden: Tensor, echo: float, offset: Tensor) -> Tensor:
    """Return the embeddings `hidden` [B, E], moved further from `undefended` to cancel the residue.

    Visible patches attended to the writing in earlier blocks, so hiding it removes only most of its effect. An image in
    which nothing was hidden is not changed.
    """
    moved = hidden - undefended
    return F.normalize(hidden + echo * moved + moved.norm(dim=-1, keepdim=True) * offset, dim=-1)


def reweight_class_token(heads: Tensor, q: Tensor, k: Tensor, v: Tensor, chosen: Tensor, alpha: float) -> Tensor:
    """In `chosen` heads [B, H, 1, 1], make the class token give the share alpha of its attention to itself."""
    from_patches = attention(q[:, :, :1], k[:, :, 1:], v[:, :, 1:])
    class_row = torch.where(chosen, torch.lerp(from_patches, v[:, :, :1], alpha), heads[:, :, :1])
    return torch.cat([class_row, heads[:, :, 1:]], dim=2)


def reweight_to_mean(heads: Tensor, means: Tensor, chosen: Tensor, alpha: float) -> Tensor:
    """Move `chosen` heads' outputs the share alpha towards their `means` [H, 1, d], in a tower with no class token."""
    return torch.where(chosen, torch.lerp(heads, means, alpha), heads)


def ablate(heads: Tensor, chosen: Tensor) -> Tensor:
    """Set the output of `chosen` heads to zero for every token."""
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
        """Return, by layer, the attention function that gives each row of a batch its own defense."""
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
        """Return the mean of the probes' scores [...] for normalised tokens [..., D], which are given by layer."""
        each = [tokens[layer] @ w.to(tokens[layer].device) for layer, w in zip(self.layers, self._weights, strict=True)]
        return (torch.stack(each).sum(0) + self._bias) / len(each)
