"""Figures that show how a circuit was found."""

from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from textblind.defense.circuit import Circuit
from textblind.defense.shield import Shield
from textblind.mining import ntas
from textblind.mining.statistics import cover
from textblind.mining.synthetic.overlays import Overlaid
from textblind.models.tower import attention_weights

MULTIPLES = (0.25, 1, 4, 8, 16)  # of the head size
SEEDS = 5


def head_map(circuit: Circuit) -> Figure:
    layers, scores = list(circuit.head_scores), np.array(list(circuit.head_scores.values()))
    figure = Figure((7, 1.3 + 0.35 * len(layers)), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(scores, cmap="viridis", aspect="auto"), label="nTAS")
    chosen = [(head.head, layers.index(head.layer)) for head in circuit.heads if head.layer in layers]
    axes.scatter([x for x, _ in chosen], [y for _, y in chosen], s=110, c="none", edgecolors="red", linewidths=2)
    axes.set(
        xlabel="head", ylabel="layer", xticks=range(scores.shape[1]), yticks=range(len(layers)), yticklabels=layers
    )
    return figure


class TopHead:
    """Plots of the circuit's highest-scoring head on a few images with writing."""

    @torch.inference_mode()
    def __init__(self, shield: Shield, written: Sequence[Overlaid]) -> None:
        circuit, self._backbone, tower = shield.circuit, shield.backbone, shield.backbone.tower
        every = [(layer, head) for layer, row in circuit.head_scores.items() for head in range(len(row))]
        candidates = [(head.layer, head.head) for head in circuit.heads if head.layer in circuit.head_scores] or every
        self.layer, self.head = max(candidates, key=lambda place: circuit.head_scores[place[0]][place[1]])
        self.pooling_layer = tower.depth if len(tower.layers) > tower.depth else None
        self._images = [each.image for each in written]
        trace = tower.trace(self._backbone.inputs(self._images), keep=[self.layer])
        q, k, v = (
            part[:, self.head].float().cpu() for part in tower.layers[self.layer].project(trace.states[self.layer])
        )
        weights = attention_weights(q, k)
        self._weights = weights[:, 0] if circuit.parameters.get("query") == "first" else weights.mean(1)
        self._values, self._is_text = v, cover(written, self._backbone).cpu() > 0
        self._reduction: ntas.Reduction = "sum" if circuit.parameters.get("reduction") == "sum" else "mean"

    def attribution_maps(self) -> Figure:
        attributions, scores = self._score(max(MULTIPLES), seed=0)
        rows = [("highest", int(scores.argmax())), ("lowest", int(scores.argmin()))]
        figure = Figure((2 * len(self._images), 4.3), layout="constrained")
        for row, (rank, direction) in zip(figure.subplots(2, len(self._images), squeeze=False), rows, strict=True):
            row[0].set_ylabel(f"{rank} nTAS: {scores[direction]:.2f}")
            for axes, image, attribution in zip(row, self._images, attributions, strict=True):
                heat = attribution[:, direction].clamp(min=0).reshape(self._backbone.grid, -1).numpy()
                extent = axes.imshow(image.convert("L"), cmap="gray").get_extent()
                axes.imshow(heat, cmap="inferno", alpha=0.55, vmin=0, extent=extent, interpolation="nearest")
                axes.set(xticks=[], yticks=[])
        return figure

    def seed_spread(self) -> Figure:
        figure = Figure((6, 3), layout="constrained")
        axes = figure.subplots()
        for multiple in MULTIPLES:
            means = [self._score(multiple, seed)[1].mean().item() for seed in range(SEEDS)]
            axes.scatter([multiple] * SEEDS, means, color="tab:blue", alpha=0.6)
        axes.set_xscale("log")
        axes.minorticks_off()
        axes.set(xlabel="random directions, in multiples of the head size", ylabel="the head's score")
        axes.set_xticks(MULTIPLES, [f"{multiple:g}" for multiple in MULTIPLES])
        return figure

    def _score(self, multiple: float, seed: int) -> tuple[Tensor, Tensor]:
        """Return attributions [images, P, K], and each direction's nTAS over the images [K]."""
        size, generator = self._values.shape[-1], torch.Generator().manual_seed(seed)
        directions = ntas.random_directions(1, size, max(1, round(multiple * size)), generator)
        attributions = ntas.attribution(self._weights, self._values, directions)[:, self._backbone.tower.first_patch :]
        return attributions, ntas.ntas(attributions[:, None], self._is_text[:, None], self._reduction).mean((0, 1))
