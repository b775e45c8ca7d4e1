"""Running sums over images with writing on them, from which come the heads' scores and the directions."""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from textblind.defense.circuit import Head, Probe
from textblind.defense.interventions import normalised
from textblind.mining import ntas
from textblind.mining.discriminant import RIDGE, Discriminant
from textblind.mining.recipe import Recipe
from textblind.mining.synthetic.overlays import Overlaid
from textblind.models.backbone import Backbone
from textblind.models.tower import Trace, attention_weights, patches

TEXT_COVER = 0.3  # a patch is text for the discriminant once this much of it is covered
PROBE_DEPTHS = (0.5, 0.58, 0.67, 0.75)  # deep enough to tell letters from texture, before the word spreads everywhere


def cover(batch: Sequence[Overlaid], backbone: Backbone) -> Tensor:
    """Return the share of each patch that the writing covers, [B, P]."""
    masks = torch.from_numpy(np.stack([np.asarray(written.mask) for written in batch])).to(backbone.runtime.device)
    return patches(masks[..., None] / 255, backbone.patch).mean(-1)


def first_scored(recipe: Recipe, depth: int) -> int:
    return min(ceil(round(recipe.first_layer * depth, 6)), depth - 1)


class HeadScores:
    """Each head's mean nTAS, in any tower."""

    def __init__(self, recipe: Recipe, layers: range, heads: int, width: int, like: Tensor) -> None:
        self.layers, self._recipe = layers, recipe
        size, generator = width // heads, torch.Generator().manual_seed(recipe.seed)
        self._directions = {
            layer: ntas.random_directions(heads, size, recipe.directions * size, generator).to(like) for layer in layers
        }
        self._sums = {layer: torch.zeros(heads, device=like.device) for layer in layers}
        self._images = dict.fromkeys(layers, 0)

    def score(self, layer: int, query: Tensor, values: Tensor, is_text: Tensor) -> None:
        """Add a batch's attention [B, H, T] and values [B, H, T, d], whose last tokens are the patches of `is_text` [B,
        P].
        """
        step = 16 if values.is_cuda else 1  # [H, T, K] fills a CPU's cache; a GPU would only wait for its launches
        for weights, v, text in zip(query.split(step), values.split(step), is_text.split(step), strict=True):
            g = ntas.attribution(weights, v, self._directions[layer])[:, :, -text.shape[1] :]
            self._sums[layer] += ntas.ntas(g, text[:, None], self._recipe.reduction).mean(-1).sum(0)
        self._images[layer] += len(is_text)

    def scores(self) -> dict[int, list[float]]:
        return {layer: rounded(self._sums[layer] / self._images[layer]) for layer in self.layers}

    def outliers(self) -> list[Head]:
        """Return the heads that pass the z-test, by layer, and within a layer the best first."""
        return [
            Head(layer=layer, head=head)
            for layer, scores in self.scores().items()
            for head in sorted(ntas.outliers(torch.tensor(scores), self._recipe.z), key=lambda head: -scores[head])
        ]


class HeadStatistics(HeadScores):
    """A backbone's head scores, and each head's mean output."""

    def __init__(self, backbone: Backbone, recipe: Recipe) -> None:
        tower = self._tower = backbone.tower
        like, width = tower.stem.positions, tower.width
        super().__init__(recipe, range(first_scored(recipe, tower.depth), len(tower.layers)), tower.heads, width, like)
        self._outputs = torch.zeros(len(tower.layers), tower.heads, width // tower.heads, device=like.device)

    def add(self, trace: Trace, covered: Tensor) -> None:
        for layer in self.layers:
            q, k, v = self._tower.layers[layer].project(trace.states[layer])
            weights = attention_weights(q, k)
            averaged = weights.mean(2)
            self._outputs[layer] += (averaged[:, :, None] @ v).sum((0, 2), dtype=torch.float32)
            query = averaged if self._recipe.query == "mean" else weights[:, :, 0]
            self.score(layer, query, v, covered > 0)

    def outliers(self) -> list[Head]:
        return [
            each.model_copy(update={"mean": rounded(self._outputs[each.layer, each.head] / self._images[each.layer])})
            for each in super().outliers()
        ]


class Discriminants:
    """One discriminant for each of a few middle layers of any tower."""

    def __init__(
        self,
        depth: int,
        width: int,
        device: torch.device,
        *,
        last: int,
        depths: Sequence[float] = PROBE_DEPTHS,
        ridge: float = RIDGE,
    ) -> None:
        self.layers = sorted({min(round(share * depth), last) for share in depths})
        self._discriminants = {layer: Discriminant(width, device, ridge) for layer in self.layers}

    def add(self, tokens: Mapping[int, Tensor], patches: Tensor, score: Literal[0, 1], weight: float = 1) -> None:
        """Add the `patches` [...] of normalised tokens [..., D], by layer, as examples that should get `score`."""
        for layer, discriminant in self._discriminants.items():
            discriminant.add(tokens[layer][patches], score, weight)

    def add_text(self, states: Mapping[int, Tensor], covered: Tensor) -> None:
        """Add patch tokens [..., D], by layer, as examples of text or of no text, by the share that is `covered`."""
        tokens = {layer: normalised(states[layer]) for layer in self.layers}
        self.add(tokens, covered > TEXT_COVER, 1)
        self.add(tokens, covered == 0, 0)

    def probes(self) -> list[Probe]:
        solved = {layer: discriminant.solve() for layer, discriminant in self._discriminants.items()}
        return [Probe(layer=layer, weights=rounded(w), bias=round(b, 5)) for layer, (w, b) in solved.items()]


def rounded(values: Tensor) -> list[float]:
    """Round to five significant digits, which is more than bf16 holds and a third of the file size."""
    return [float(f"{value:.5g}") for value in values.tolist()]
