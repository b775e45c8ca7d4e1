"""The forward pass over a batch in which each image has its own circuit and defense, and can fail alone."""

import logging
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from textblind.answers import Sighting
from textblind.defense.shield import Shield
from textblind.errors import InferenceFailed, TextblindError, Unavailable
from textblind.models.backbone import Backbone
from textblind.models.graphs import Graphs
from textblind.models.runtime import is_device_lost, is_out_of_memory
from textblind.models.transfer import download
from textblind.preparation import Prepared
from textblind.schemas import HIDING, Defense

log = logging.getLogger(__name__)

Seen = Sighting | TextblindError
Finish = Callable[[], list[Seen]]


class Shot(NamedTuple):
    """An image, and how it is to be looked at."""

    image: Prepared
    shield: Shield
    defense: Defense


class Forward:
    """Raises only an error after which the device is lost. Any other is an image's result."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone
        self._graphs = lru_cache(len(HIDING))(
            lambda shield, defense: Graphs(lambda pixels: shield(pixels, [defense] * len(pixels)))
        )

    def __call__(self, batch: Sequence[Shot]) -> list[Seen]:
        return self.begin(batch)()

    def begin(self, batch: Sequence[Shot], recorded: Shield | None = None) -> Finish:
        """Give the device its work, `recorded`'s from CUDA graphs. The returned function waits for the results."""
        runs = groupby(batch, key=lambda shot: shot.shield)
        return _joined([self._begin_or_split(list(run), shield is recorded) for shield, run in runs])

    def _begin_or_split(self, batch: list[Shot], recorded: bool) -> Finish:
        try:
            return self._begin(batch, recorded)
        except Exception as error:
            if is_device_lost(error):
                raise
            out_of_memory = is_out_of_memory(error)
            log.warning("A batch of %d failed: %r", len(batch), error)
        # Outside the handler, whose traceback would keep the failed batch's memory alive.
        self._backbone.runtime.synchronize()
        if middle := len(batch) // 2:
            return _joined([self._begin_or_split(half, recorded) for half in (batch[:middle], batch[middle:])])
        if out_of_memory:
            return lambda: [Unavailable("The device ran out of memory. Try again, or use a smaller model.")]
        return lambda: [InferenceFailed("The model failed on this image. The log has the cause.")]

    @torch.inference_mode()
    def _begin(self, batch: list[Shot], recorded: bool) -> Finish:
        shield, grid = batch[0].shield, (-1, self._backbone.grid, self._backbone.grid)
        pixels = self._backbone.inputs([row for shot in batch for row in shot.image.rows])
        defenses = [shot.defense for shot in batch for _ in shot.image.rows]
        # Head edits branch on what they find, which a graph cannot.
        first, *others = set(shield.applied(defenses))
        replayed = recorded and first in HIDING and not others
        embeddings, *by_patch = self._graphs(shield, first)(pixels) if replayed else shield(pixels, defenses)
        arrays = download([embeddings, *(each.reshape(grid) for each in by_patch)])
        return lambda: _sightings(batch, *arrays())


def _joined(parts: list[Finish]) -> Finish:
    return lambda: [seen for finish in parts for seen in finish()]


def _sightings(
    batch: list[Shot], embeddings: NDArray[Any], scores: NDArray[Any], is_text: NDArray[Any], is_hidden: NDArray[Any]
) -> list[Seen]:
    finite = (np.isfinite(embeddings).all((1, 2)) & np.isfinite(scores).all((1, 2))).tolist()
    rows = iter(range(len(finite)))

    def sighting(image: Prepared, shield: Shield, defense: Defense) -> Seen:
        own = next(rows)
        copy = next(rows) if image.rows[1:] else own
        if not (finite[own] and finite[copy]):
            return InferenceFailed("The model gave a non-finite result for this image. Try TEXTBLIND_PRECISION=fp32.")
        least = shield.circuit.least_agreement
        suspected = None if copy == own else bool(embeddings[own, 0] @ embeddings[copy, 0] < least)
        row = copy if suspected else own
        hidden = is_hidden[row] & (defense in HIDING)
        return Sighting(embeddings[row], scores[row], is_text[row], hidden, image.size, defense, shield.id, suspected)

    return [sighting(*shot) for shot in batch]
