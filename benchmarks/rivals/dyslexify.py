"""Dyslexify (Hufe et al.): ablate the heads that attend most to text, chosen greedily on labelled images."""

import torch
from more_itertools import chunked
from torch import Tensor

from rivals.training import TrainingSet
from textblind.defense.circuit import Head
from textblind.defense.interventions import HeadEdits
from textblind.mining.statistics import cover
from textblind.models.backbone import Backbone
from textblind.models.tower import attention_weights

PATIENCE = 10  # heads in a row that do not help
MOST_CLEAN_LOSS = 0.01


@torch.no_grad()
def choose_heads(backbone: Backbone, training: TrainingSet) -> list[Head]:
    tower, written = backbone.tower, training.written
    layers = range(tower.depth // 2, len(tower.layers))  # the authors find reading heads in the second half
    images = [each.image for each in written] + training.clean
    traces = [tower.trace(backbone.inputs(batch), keep=layers) for batch in chunked(images, 4)]

    on_text = torch.zeros(len(tower.layers), tower.heads)
    for trace, batch in zip(traces, chunked(written, 4), strict=False):
        for layer in layers:
            weights = attention_weights(*tower.layers[layer].project(trace.states[layer])[:2]).float()
            # The class or pooling query. A block without one is ranked by its mean query, so that it can compete.
            query = weights.mean(2) if tower.pool else weights[:, :, 0]
            on_text[layer] += (
                (query[..., tower.first_patch :] * (cover(batch, backbone) > 0)[:, None]).sum((0, 2)).cpu()
            )

    def accuracy(heads: list[Head]) -> Tensor:
        """On the attacked images, and on the clean ones."""
        start = min((head.layer for head in heads), default=tower.depth)
        edits = HeadEdits(tower, heads, alpha=1).for_rows(["ablate"])
        embeddings = torch.cat([tower.resume(trace.states[start], start, edits) for trace in traces]).cpu()
        return ((embeddings @ training.vectors.T).argmax(-1).view(2, -1) == training.truths).float().mean(-1)

    (best, baseline), chosen, misses = accuracy([]), [], 0
    zeros = [0.0] * (tower.width // tower.heads)
    for place in on_text.flatten().argsort(descending=True)[: len(layers) * tower.heads].tolist():
        head = Head(layer=place // tower.heads, head=place % tower.heads, mean=zeros)
        attacked, clean = accuracy([*chosen, head])
        if attacked > best and baseline - clean <= MOST_CLEAN_LOSS:
            best, chosen, misses = attacked, [*chosen, head], 0
        elif (misses := misses + 1) == PATIENCE:
            break
    return chosen
