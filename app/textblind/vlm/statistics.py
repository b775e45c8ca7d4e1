"""Runs a vision tower on images with writing, and adds its tokens to mining's running sums."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from textblind.mining.recipe import Recipe
from textblind.mining.statistics import Discriminants, HeadScores, first_scored
from textblind.mining.synthetic.overlays import Overlaid
from textblind.models.tower import attention_weights
from textblind.vlm.model import Turn, Vlm


def cover(mask: Image.Image, grid: Tensor) -> Tensor:
    """Return the share of each patch of one frame that the writing covers, [P], in the tower's order."""
    shares = F.adaptive_avg_pool2d(torch.from_numpy(np.array(mask))[None] / 255, (grid.shape[0], grid.shape[1]))
    return shares.flatten().to(grid.device)[grid.flatten().argsort()]


@torch.no_grad()
def patch_tokens(vlm: Vlm, written: Overlaid, layers: Iterable[int]) -> tuple[dict[int, Tensor], Tensor]:
    """Return the patch tokens [P, D] that enter `layers`, and the writing's `cover`. The image must make one frame."""
    states, grids = dict[int, Tensor](), list[Tensor]()
    [(pixels, _)] = vlm.family.split(vlm.prompt([Turn("user", [written.image])]))
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(vlm.vision.entering(layer, partial(states.__setitem__, layer)))
        hooks.enter_context(vlm.vision.finishing(lambda output, found: grids.extend(found)))
        vlm.model.get_image_features(**pixels)
    return {layer: x[vlm.family.first_patch :] for layer, x in states.items()}, cover(written.mask, grids[0])


class VlmStatistics:
    def __init__(self, vlm: Vlm, recipe: Recipe) -> None:
        self._vlm, self._recipe, vision = vlm, recipe, vlm.vision
        layers, like = range(first_scored(recipe, vision.depth), vision.depth), next(vision.tower.parameters())
        self.heads = HeadScores(recipe, layers, vision.heads, vision.width, like)
        self.direction = Discriminants(vision.depth, vision.width, like.device, last=vision.depth - 1)

    def add(self, written: Overlaid, *, heads: bool, direction: bool) -> None:
        vision, first, attended = self._vlm.vision, self._vlm.family.first_patch, dict[int, tuple[Tensor, Tensor]]()

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> None:
            # The language model never reads InternVL's class token, so there too the first patch asks.
            queries = q[first:] if self._recipe.query == "mean" else q[first : first + 1]
            attended[layer] = attention_weights(queries.transpose(0, 1), k.transpose(0, 1)).mean(1), v.transpose(0, 1)

        with ExitStack() as hooks:
            for layer in self.heads.layers if heads else ():
                hooks.enter_context(vision.projecting(layer, partial(attend, layer)))
            states, covered = patch_tokens(self._vlm, written, self.direction.layers if direction else ())
        for layer, (query, values) in attended.items():
            self.heads.score(layer, query[None], values[None], covered[None] > 0)
        if direction:
            self.direction.add_text(states, covered)
