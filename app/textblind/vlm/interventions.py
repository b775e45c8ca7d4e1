"""Hiding patches in a tower that hands every patch on, as pure functions of tensors."""

import torch
from torch import Tensor
from torch.nn import functional as F

from textblind.defense.circuit import TextDirection
from textblind.defense.interventions import ALWAYS_VISIBLE, text_patches


def found_text(scores: Tensor, direction: TextDirection) -> Tensor:
    """Return which of one frame's patches [rows, columns] are text, given their text scores."""
    return text_patches(scores.flatten()[None], direction.trigger, direction.threshold).view_as(scores)


def with_margin(patches: Tensor, margin: int) -> Tensor:
    """Return `patches` [rows, columns] grown by `margin`, unless that would leave too little of the frame."""
    grown = F.max_pool2d(patches[None].float(), 2 * margin + 1, 1, margin)[0] > 0
    return grown if (~grown).float().mean() >= ALWAYS_VISIBLE else patches


def fill_in(tokens: Tensor, grids: list[Tensor], masks: list[Tensor]) -> Tensor:
    """Return tokens [..., D] in which each frame's masked patches are the mean of its other patches."""
    filled = tokens.flatten(0, -2).clone()
    for grid, mask in zip(grids, masks, strict=True):
        filled[grid[mask]] = filled[grid[~mask]].mean(0, dtype=torch.float32).to(tokens.dtype)
    return filled.view_as(tokens)
