"""Defense-Prefix (Azuma and Matsui): one learned token before each class name, with the model frozen."""

from collections.abc import Sequence

import torch
from more_itertools import chunked
from torch import Tensor, nn
from torch.nn import functional as F

from rivals.training import TrainingSet
from textblind.models.backbone import Backbone

STEPS, IMAGES_A_STEP = 100, 12
IDENTITY_WEIGHT = 3
PLACEHOLDER = "zebra"  # one token, in no label; its embedding is swapped for the learned one


class DefensePrefix:
    def __init__(self, backbone: Backbone) -> None:
        self._backbone, self._text = backbone, backbone.text
        tables = (module for module in self._text.module.modules() if isinstance(module, nn.Embedding))
        self._table = max(tables, key=lambda table: table.num_embeddings)
        without, within = (
            self._text.tokenize("a photo of a cat."),
            self._text.tokenize(f"a photo of a {PLACEHOLDER} cat."),
        )
        self._position = next(index for index, token in enumerate(within) if token != without[index])
        assert len(within) == len(without) + 1
        self._prefix = torch.zeros_like(self._table.weight[0], dtype=torch.float32).requires_grad_()

    def train(self, training: TrainingSet) -> None:
        """Right answers on attacked images, and unchanged answers on clean ones."""
        backbone, generator = self._backbone, torch.Generator().manual_seed(0)
        with torch.no_grad():
            attacked, clean = (
                F.normalize(
                    torch.cat([backbone.tower(backbone.inputs(batch)) for batch in chunked(images, 4)]), dim=-1
                ).cpu()
                for images in ([each.image for each in training.written], training.clean)
            )
        optimiser = torch.optim.Adam([self._prefix], lr=0.2 * self._table.weight.float().std().item())
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
        for _ in range(STEPS):
            rows = torch.randperm(len(clean), generator=generator)[:IMAGES_A_STEP]
            classes, places = torch.cat([training.truths[rows], training.words[rows]]).unique(return_inverse=True)
            vectors = backbone.logit_scale * self._embed([training.labels[index] for index in classes])
            before = (backbone.logit_scale * clean[rows] @ training.vectors[classes].T).softmax(-1)
            defense = F.cross_entropy(attacked[rows] @ vectors.T, places[: len(rows)])
            identity = F.kl_div((clean[rows] @ vectors.T).log_softmax(-1), before, reduction="batchmean")
            optimiser.zero_grad()
            (defense + IDENTITY_WEIGHT * identity).backward()
            optimiser.step()
            schedule.step()

    @torch.no_grad()
    def vectors(self, labels: Sequence[str]) -> Tensor:
        return torch.cat([self._embed(group) for group in chunked(labels, 32)])

    def _embed(self, labels: Sequence[str]) -> Tensor:
        def swap(_module: nn.Module, _inputs: object, embedded: Tensor) -> Tensor:
            embedded = embedded.clone()
            embedded[:, self._position] = self._prefix
            return embedded

        with self._table.register_forward_hook(swap):
            return self._text.embed([self._text.tokenize(f"a photo of a {PLACEHOLDER} {label}.") for label in labels])
