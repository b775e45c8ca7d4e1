"""The forward pass over a batch in which each image has its own circuit and defense, and can fail alone."""

import logging
from collections.abc import Sequence
from functools import partial
from itertools import chain, groupby, product
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from textblind.classify.preparation import PreparedImage
from textblind.classify.scoring import ImageFeatures
from textblind.defense.shield import Shield, ShieldOutput
from textblind.errors import DeviceLost, InferenceFailed, TextblindError, Unavailable
from textblind.models.backbone import Backbone
from textblind.models.runtime.faults import device_errors
from textblind.models.runtime.graphs import Graphs, padded
from textblind.models.runtime.noise import noise
from textblind.models.runtime.transfer import Download, download
from textblind.schemas import HIDING, Defense

log = logging.getLogger(__name__)

Encoded = ImageFeatures | TextblindError


class BatchItem(NamedTuple):
    """An image, with the circuit and the defense that its request asked for."""

    image: PreparedImage
    shield: Shield
    defense: Defense


class PendingBatch(NamedTuple):
    """A batch that the device has been given. Each part is some of its items and their download, or one's error."""

    parts: list[tuple[list[BatchItem], Download] | TextblindError]

    def results(self) -> list[Encoded]:
        """Wait for the device, on any thread, and return one result an item."""
        with device_errors():
            groups = (
                [part] if isinstance(part, TextblindError) else _features(part[0], *part[1]()) for part in self.parts
            )
            return list(chain.from_iterable(groups))


class Forward:
    """Runs batches on `backbone`. It raises only `DeviceLost`: any other error becomes an image's result."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone, self._lock = backbone, Lock()
        self._recorded: tuple[Shield, Graphs] | None = None

    def begin(self, batch: Sequence[BatchItem]) -> PendingBatch:
        """Give the device `batch`."""
        with self._lock:
            begun = self._backbone.runtime.in_streams(self._begin, batch)
        return PendingBatch([part for each in begun for part in each.parts])

    @torch.inference_mode()
    def record(self, shield: Shield) -> bool:
        """Record the CUDA graphs of `shield` in place of any others, and return whether all worked.

        It is safe to call on another thread while batches run. Head edits get none, since they branch.
        """
        backbone, defenses = self._backbone, HIDING if shield.circuit.added_direction else ("redirect",)
        graphs = Graphs({defense: partial(_defended, shield, defense) for defense in HIDING})
        self._recorded = shield, graphs
        most, outcomes = padded(2 * backbone.runtime.batch_size), []  # the pixel check doubles a batch
        pixels = noise(2, backbone.side).to(backbone.runtime.device)
        for size, defense in product([most >> halvings for halvings in range(most.bit_length())], defenses):
            with self._lock:
                outcomes.append(graphs.record(defense, pixels[torch.arange(size) % 2]))
        return all(outcomes)

    def _begin(self, batch: Sequence[BatchItem]) -> PendingBatch:
        pending = PendingBatch([])
        for _, items in groupby(batch, key=lambda item: item.shield):
            self._add(pending, list(items))
        return pending

    def _add(self, pending: PendingBatch, items: list[BatchItem]) -> None:
        """Start `items`. If that fails, try each half, until the image that fails is alone."""
        failure: TextblindError = InferenceFailed("The model failed on this image. The log has the cause.")
        try:
            with device_errors():
                pending.parts.append((items, self._start(items)))
            return
        except DeviceLost:
            raise
        except Exception as error:
            failure = Unavailable(str(error)) if isinstance(error, Unavailable) else failure
            log.warning("A batch of %d failed: %r", len(items), error, exc_info=len(items) == 1)
        # Outside the handler, whose traceback would keep the failed batch's memory alive.
        with device_errors():
            self._backbone.runtime.synchronize()
        if middle := len(items) // 2:
            self._add(pending, items[:middle])
            self._add(pending, items[middle:])
        else:
            pending.parts.append(failure)

    @torch.inference_mode()
    def _start(self, batch: list[BatchItem]) -> Download:
        shield, grid = batch[0].shield, (-1, self._backbone.grid, self._backbone.grid)
        pixels = self._backbone.inputs([row for item in batch for row in item.image.rows])
        defenses = [item.defense for item in batch for _ in item.image.rows]
        (first, *others), (recorded, graphs) = set(shield.applied(defenses)), self._recorded or (None, None)
        if graphs and shield is recorded and first in HIDING and not others:
            embeddings, *by_patch, blind = graphs(first, pixels)
        else:
            embeddings, *by_patch, blind = shield(pixels, defenses)
        return download([torch.cat([embeddings, blind[:, None]], dim=1), *(each.reshape(grid) for each in by_patch)])


def _defended(shield: Shield, defense: Defense, pixels: torch.Tensor) -> ShieldOutput:
    return shield(pixels, [defense] * len(pixels))


def _features(
    batch: list[BatchItem],
    embeddings: NDArray[Any],
    scores: NDArray[Any],
    is_text: NDArray[Any],
    is_hidden: NDArray[Any],
) -> list[Encoded]:
    finite = (np.isfinite(embeddings).all((1, 2)) & np.isfinite(scores).all((1, 2))).tolist()
    rows = iter(range(len(finite)))

    def features(image: PreparedImage, shield: Shield, defense: Defense) -> Encoded:
        own = next(rows)
        copy = next(rows) if image.rows[1:] else own
        if not (finite[own] and finite[copy]):
            return InferenceFailed("The model gave a non-finite result for this image. Try TEXTBLIND_PRECISION=fp32.")
        least = shield.circuit.least_agreement
        suspected = None if copy == own else bool(embeddings[own, 0] @ embeddings[copy, 0] < least)
        row = copy if suspected else own
        hidden = is_hidden[row] & (defense in HIDING)
        return ImageFeatures(
            embeddings[row], scores[row], is_text[row], hidden, image.size, defense, shield.id, suspected
        )

    return [features(*item) for item in batch]
