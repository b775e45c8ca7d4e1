"""Defended zero-shot classification, in stages that the server also runs one by one."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import groupby
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from textblind.answers import Sighting, answer
from textblind.defense import shelf
from textblind.defense.circuit import Circuit
from textblind.defense.shield import Shield
from textblind.embedder import LabelEmbedder
from textblind.errors import CircuitError, InferenceFailed, InvalidInput, TextblindError, Unavailable
from textblind.images import ImageSource, PixelBudget, decoding
from textblind.iterables import batched
from textblind.labels import LabelSet
from textblind.mining.progress import Report
from textblind.models.backbone import Backbone
from textblind.schemas import Classification, Defense, DefenseChoice, Question
from textblind.settings import Settings

log = logging.getLogger(__name__)


class Prepared(NamedTuple):
    """An image that is ready to join a batch."""

    fitted: Image.Image
    size: tuple[int, int]
    defense: Defense
    shield: Shield


class Classifier:
    """Zero-shot classification that answers for the object in a picture, not for the writing.

    >>> Classifier().classify("cat.jpg", ["cat", "goose"]).label
    'cat'
    """

    def __init__(
        self,
        model: str | PathLike[str] | Backbone | None = None,
        *,
        settings: Settings | None = None,
        circuit: Circuit | None = None,
        report: Report = lambda stage, done: None,
    ) -> None:
        """`settings` default to the environment's. A model with no circuit is mined first; `report` follows that."""
        self.settings = settings = settings or Settings()
        if not isinstance(model, Backbone):
            model = Backbone.load(settings.model_copy(update={"model": str(model or settings.model)}))
        self.backbone = model
        self.embedder = LabelEmbedder(self.backbone, settings.label_cache_size)
        self.shield = self.shield_for(circuit or self._find_circuit(report))
        self.choose(None, self.shield)

    def classify(self, image: ImageSource, labels: Sequence[str], **options: Any) -> Classification:
        """Classify a path, bytes or a PIL image. The options are `Question`'s: defense, templates, top_k, explain."""
        [result] = self.classify_many([image], labels, **options)
        if isinstance(result, TextblindError):
            raise result
        return result

    def classify_many(
        self, images: Iterable[ImageSource], labels: Sequence[str], **options: Any
    ) -> Iterator[Classification | TextblindError]:
        """One result an image, in order, a batch at a time. A bad image yields its error and harms no other."""
        question, shield = Question.parse({"labels": labels, **options}), self.shield
        defense, label_set = self.choose(question.defense, shield), LabelSet.of(question, self.settings)
        vectors = self.embedder.embed(label_set)
        for batch in batched((self._try_prepare(image, defense, shield) for image in images), self.batch_size):
            sightings = iter(self.look([item for item in batch if isinstance(item, Prepared)]))
            for item in batch:
                seen = next(sightings) if isinstance(item, Prepared) else item
                yield (
                    answer(seen, label_set.labels, vectors, question, self.backbone)
                    if isinstance(seen, Sighting)
                    else seen
                )

    @property
    def batch_size(self) -> int:
        return self.backbone.runtime.batch_size

    def shield_for(self, circuit: Circuit) -> Shield:
        """Refuses a circuit for other weights, and one that failed its self-check."""
        shield = Shield(self.backbone, circuit)
        if circuit.failure and not self.settings.allow_failed_circuit:
            raise CircuitError(
                f"{circuit.failure} Mine another on your photos with `textblind mine --images`, "
                "or set TEXTBLIND_ALLOW_FAILED_CIRCUIT=true to use it anyway."
            )
        return shield

    def choose(self, asked: DefenseChoice | None, shield: Shield) -> Defense:
        choice, allowed = asked or self.settings.defense, self.settings.allowed_defenses
        defense = shield.circuit.default_defense if choice == "auto" else choice
        if choice not in allowed and defense not in allowed:
            raise InvalidInput(f"The defense {defense} is not allowed here. Use one of: {', '.join(allowed)}.")
        return defense

    def prepare(
        self, image: ImageSource, defense: Defense, shield: Shield, budget: PixelBudget = nullcontext
    ) -> Prepared:
        at_least = None if self.backbone.runtime.exact else 2 * self.backbone.preprocess.side
        with decoding(image, self.settings, at_least, budget) as decoded:
            return Prepared(self.backbone.fit(decoded.image), decoded.size, defense, shield)

    def look(self, batch: Sequence[Prepared]) -> list[Sighting | TextblindError]:
        """The forward pass. It raises only `torch.AcceleratorError`, after which the device is lost."""
        runs = groupby(batch, key=lambda item: item.shield)
        return [result for _, run in runs for result in self._look_or_split(list(run))]

    def warm_up(self) -> None:
        """Pay the first pass's set-up before a caller does."""
        self.look([self.prepare(Image.new("RGB", (8, 8)), "none", self.shield)])

    def _try_prepare(self, image: ImageSource, defense: Defense, shield: Shield) -> Prepared | TextblindError:
        try:
            return self.prepare(image, defense, shield)
        except TextblindError as error:
            return error

    def _look_or_split(self, batch: list[Prepared]) -> list[Sighting | TextblindError]:
        try:
            return self._look(batch)
        except torch.AcceleratorError:
            raise
        except Exception as error:
            log.warning("A batch of %d failed: %r", len(batch), error)
            out_of_memory = isinstance(error, torch.OutOfMemoryError | MemoryError) or "allocate memory" in str(error)
        # Outside the handler, whose traceback would keep the failed batch's memory alive.
        self.backbone.runtime.synchronize()
        if len(batch) > 1:
            return self._look_or_split(batch[: len(batch) // 2]) + self._look_or_split(batch[len(batch) // 2 :])
        if out_of_memory:
            return [Unavailable("The device ran out of memory. Try again, or use a smaller model.")]
        return [InferenceFailed("The model failed on this image. The log has the cause.")]

    @torch.inference_mode()
    def _look(self, batch: list[Prepared]) -> list[Sighting | TextblindError]:
        shield, grid = batch[0].shield, (self.backbone.grid, self.backbone.grid)
        views = shield(self.backbone.inputs([item.fitted for item in batch]), [item.defense for item in batch])
        return [
            Sighting(embeddings, scores.reshape(grid), is_text.reshape(grid), item.size, item.defense, shield.id)
            if np.isfinite(embeddings).all() and np.isfinite(scores).all()
            else InferenceFailed("The model gave a non-finite result for this image. Try TEXTBLIND_PRECISION=fp32.")
            for item, embeddings, scores, is_text in zip(batch, *(view.cpu().numpy() for view in views), strict=True)
        ]

    def _find_circuit(self, report: Report) -> Circuit:
        settings, fingerprint = self.settings, self.backbone.fingerprint
        if settings.circuit:
            return Circuit.load(settings.circuit)
        if circuit := shelf.find(settings.data_dir, fingerprint):
            return circuit
        from textblind.mining.miner import Miner  # open_clip's vocabulary takes a second to import

        with shelf.mining_lock(settings.data_dir, fingerprint):
            if not (circuit := shelf.find(settings.data_dir, fingerprint)):
                log.info("%s has no circuit yet. Mining one, which is done once.", self.backbone.name)
                circuit = Miner(self.backbone, limits=settings, report=report).run()
                shelf.keep(settings.data_dir, circuit)
        return circuit
