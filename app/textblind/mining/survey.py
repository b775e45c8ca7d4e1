"""The pass over images with writing on them. It keeps only running sums, so memory does not grow with their number."""

from collections.abc import Sequence
from math import ceil

import numpy as np
import torch
from torch import Tensor

from textblind.defense.circuit import Head, Probe
from textblind.defense.interventions import normalised
from textblind.mining import ntas
from textblind.mining.direction import Discriminant
from textblind.mining.overlays import Written
from textblind.mining.recipe import Recipe
from textblind.models.backbone import Backbone
from textblind.models.tower import Trace, attention_weights, patches

TEXT_COVER = 0.3  # a patch is text for the discriminant once this much of it is covered
PROBE_DEPTHS = (0.5, 0.58, 0.67, 0.75)  # deep enough to tell letters from texture, before the word spreads everywhere


def cover(batch: Sequence[Written], backbone: Backbone) -> Tensor:
    """The share of each patch that the writing covers, [B, P]."""
    masks = torch.from_numpy(np.stack([np.asarray(written.mask) for written in batch])).to(backbone.runtime.device)
    return patches(masks[..., None] / 255, backbone.patch).mean(-1)


class HeadSurvey:
    """Each head's mean nTAS and mean output."""

    def __init__(self, backbone: Backbone, recipe: Recipe) -> None:
        self._tower, self._recipe, self._images = backbone.tower, recipe, 0
        tower, generator = backbone.tower, torch.Generator().manual_seed(recipe.seed)
        self.layers = range(min(ceil(round(recipe.first_layer * tower.depth, 6)), tower.depth - 1), len(tower.layers))
        like, size = tower.stem.positions, tower.stem.positions.shape[-1] // tower.heads
        self._directions = {
            layer: ntas.random_directions(tower.heads, size, recipe.directions * size, generator).to(like)
            for layer in self.layers
        }
        self._scores = torch.zeros(len(tower.layers), tower.heads, device=like.device)
        self._outputs = torch.zeros(len(tower.layers), tower.heads, size, device=like.device)

    def add(self, trace: Trace, covered: Tensor) -> None:
        self._images += len(covered)
        for layer in self.layers:
            q, k, v = self._tower.layers[layer].project(trace.states[layer])
            weights = attention_weights(q, k)
            averaged = weights.mean(2)
            self._outputs[layer] += (averaged[:, :, None] @ v).sum((0, 2), dtype=torch.float32)
            query = averaged if self._recipe.query == "mean" else weights[:, :, 0]
            for image in range(len(covered)):  # one at a time: [H, T, K] is large
                g = ntas.attribution(query[image], v[image], self._directions[layer])[:, self._tower.first_patch :]
                self._scores[layer] += ntas.ntas(g, covered[image] > 0, self._recipe.reduction).mean(-1)

    def scores(self) -> dict[int, list[float]]:
        return {layer: short(self._scores[layer] / self._images) for layer in self.layers}

    def outliers(self) -> list[Head]:
        """The heads that pass the z-test, by layer, and within a layer the best first."""
        return [
            Head(layer=layer, head=head, mean=short(self._outputs[layer, head] / self._images))
            for layer, scores in self.scores().items()
            for head in sorted(ntas.outliers(torch.tensor(scores), self._recipe.z), key=lambda head: -scores[head])
        ]


class DirectionSurvey:
    """One discriminant for each of a few middle layers."""

    def __init__(self, backbone: Backbone) -> None:
        tower = self._tower = backbone.tower
        self.layers = sorted({round(share * tower.depth) for share in PROBE_DEPTHS})
        width, device = tower.stem.positions.shape[-1], backbone.runtime.device
        self._discriminants = {layer: Discriminant(width, device) for layer in self.layers}

    def add(self, trace: Trace, covered: Tensor) -> None:
        for layer, discriminant in self._discriminants.items():
            tokens = normalised(trace.states[layer][:, self._tower.first_patch :])
            discriminant.add(tokens[covered > TEXT_COVER], tokens[covered == 0])

    def probes(self) -> list[Probe]:
        solved = {layer: discriminant.solve() for layer, discriminant in self._discriminants.items()}
        return [Probe(layer=layer, weights=short(w), bias=round(b, 5)) for layer, (w, b) in solved.items()]


def short(values: Tensor) -> list[float]:
    """Five significant digits: more than bf16 holds, at a third of the file size."""
    return [float(f"{value:.5g}") for value in values.tolist()]
