"""The forward pass over a batch in which each image has its own circuit and defense, and can fail alone."""

import logging
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from textblind.classify.preparation import PreparedImage
from textblind.classify.scoring import ImageFeatures
from textblind.defense.shield import Shield
from textblind.errors import DeviceLost, InferenceFailed, TextblindError, Unavailable
from textblind.models.backbone import Backbone
from textblind.models.runtime.faults import device_errors
from textblind.models.runtime.graphs import Graphs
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
        self._backbone = backbone
        self._graphs = lru_cache(len(HIDING))(
            lambda shield, defense: Graphs(lambda pixels: shield(pixels, [defense] * len(pixels)))
        )

    def begin(self, batch: Sequence[BatchItem], recorded: Shield | None = None) -> PendingBatch:
        """Give the device `batch`. The items whose shield is `recorded` run from CUDA graphs."""
        pending = PendingBatch([])
        for shield, items in groupby(batch, key=lambda item: item.shield):
            self._add(pending, list(items), shield is recorded)
        return pending

    def _add(self, pending: PendingBatch, items: list[BatchItem], recorded: bool) -> None:
        """Start `items`. If that fails, try each half, until the image that fails is alone."""
        failure: TextblindError = InferenceFailed("The model failed on this image. The log has the cause.")
        try:
            with device_errors():
                pending.parts.append((items, self._start(items, recorded)))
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
            self._add(pending, items[:middle], recorded)
            self._add(pending, items[middle:], recorded)
        else:
            pending.parts.append(failure)

    @torch.inference_mode()
    def _start(self, batch: list[BatchItem], recorded: bool) -> Download:
        shield, grid = batch[0].shield, (-1, self._backbone.grid, self._backbone.grid)
        pixels = self._backbone.inputs([row for item in batch for row in item.image.rows])
        defenses = [item.defense for item in batch for _ in item.image.rows]
        # Head edits branch on what they find, which a graph cannot.
        first, *others = set(shield.applied(defenses))
        replayed = recorded and first in HIDING and not others
        embeddings, *by_patch, blind = self._graphs(shield, first)(pixels) if replayed else shield(pixels, defenses)
        return download([torch.cat([embeddings, blind[:, None]], dim=1), *(each.reshape(grid) for each in by_patch)])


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
