"""`redirect` for a tower that hands every patch on, as pure functions of tensors."""

import torch
from torch import Tensor
from torch.nn import functional as F

from textblind.defense.circuit import TextDirection
from textblind.defense.interventions import ALWAYS_VISIBLE, text_patches


def text_mask(scores: Tensor, direction: TextDirection) -> Tensor:
    """One frame's text scores [rows, columns] to the patches to replace: the text, and a margin around it."""
    is_text = text_patches(scores.flatten()[None], direction.trigger, direction.threshold).view_as(scores)
    grown = F.max_pool2d(is_text[None].float(), 2 * direction.margin + 1, 1, direction.margin)[0] > 0
    return grown if (~grown).float().mean() >= ALWAYS_VISIBLE else is_text


def fill_in(tokens: Tensor, grids: list[Tensor], masks: list[Tensor]) -> Tensor:
    """Tokens [..., D] in which each frame's masked patches are the mean of its other patches."""
    filled = tokens.flatten(0, -2).clone()
    for grid, mask in zip(grids, masks, strict=True):
        filled[grid[mask]] = filled[grid[~mask]].mean(0, dtype=torch.float32).to(tokens.dtype)
    return filled.view_as(tokens)
