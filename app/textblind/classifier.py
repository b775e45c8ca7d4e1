"""Defended zero-shot classification, in stages that the server also runs one by one."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import lru_cache
from itertools import groupby
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from textblind.answers import Sighting, answer, embeddings
from textblind.budget import Budget
from textblind.defense import policy, shelf
from textblind.defense.circuit import Circuit
from textblind.defense.pixel_check import reencoded
from textblind.defense.shield import Shield
from textblind.embedder import LabelEmbedder, Vectors
from textblind.errors import InferenceFailed, InvalidInput, TextblindError, Unavailable
from textblind.images import ImageSource, PixelBudget, decoding
from textblind.iterables import batched
from textblind.labels import LabelSet
from textblind.mining.progress import Report
from textblind.models.backbone import Backbone
from textblind.models.graphs import Graphs
from textblind.models.runtime import cores, is_out_of_memory
from textblind.schemas import Classification, Defense, DefenseChoice, Question
from textblind.settings import Settings

log = logging.getLogger(__name__)


class Plan(NamedTuple):
    """How the images of one request are to be looked at."""

    shield: Shield
    defense: Defense
    pixel_check: bool = False


class Prepared(NamedTuple):
    """An image that is ready to join a batch."""

    fitted: Image.Image
    copy: Image.Image | None  # re-encoded, for the pixel check
    size: tuple[int, int]
    plan: Plan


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
        self.settings = settings = settings or Settings.read()
        if not isinstance(model, Backbone):
            model = Backbone.load(settings.model_copy(update={"model": str(model or settings.model)}))
        self.backbone = model
        self.embedder = LabelEmbedder(self.backbone, settings.label_cache_size)
        self.shield = self.shield_for(circuit or self._find_circuit(report))
        self.choose(None, self.shield)
        self.use_graphs = False
        self._graphs = lru_cache(1)(lambda shield: Graphs(lambda pixels: shield(pixels, ["redirect"] * len(pixels))))

    def classify(self, image: ImageSource, labels: Sequence[str], **options: Any) -> Classification:
        """Classify a path, bytes or a PIL image. The options are `Question`'s fields, such as `defense`."""
        [result] = self.classify_many([image], labels, **options)
        if isinstance(result, TextblindError):
            raise result
        return result

    def classify_many(
        self, images: Iterable[ImageSource], labels: Sequence[str], **options: Any
    ) -> Iterator[Classification | TextblindError]:
        """One result an image, in order, a batch at a time. A bad image yields its error and harms no other."""
        question = Question.parse({"labels": labels, **options})
        plan, label_set = self.plan(question), LabelSet.of(question, self.settings)
        vectors = self.embedder.embed(label_set)
        for seen in self._see(images, plan):
            yield (
                answer(seen, label_set.labels, vectors, question, self.backbone) if isinstance(seen, Sighting) else seen
            )

    def embed_images(self, images: Iterable[ImageSource], defense: DefenseChoice | None = None) -> Vectors:
        """Unit vectors [images, E] that stand for the objects and not for the writing."""
        plan = Plan(self.shield, self.choose(defense, self.shield))
        return embeddings(self._see(images, plan)).reshape(-1, self.backbone.tower.embedding_size)

    def embed_texts(self, texts: Sequence[str]) -> Vectors:
        """Unit vectors [texts, E], to search image embeddings with."""
        if isinstance(texts, str):
            raise InvalidInput("The texts are one string. Give a list of them.")
        return self.embedder.embed(LabelSet.of_texts(list(texts), self.settings)).copy()

    @property
    def batch_size(self) -> int:
        return self.backbone.runtime.batch_size

    def shield_for(self, circuit: Circuit) -> Shield:
        """Refuses a circuit for other weights, and one that failed its self-check."""
        shield = Shield(self.backbone, circuit)
        policy.refuse_failed(circuit, self.settings)
        return shield

    def choose(self, asked: DefenseChoice | None, shield: Shield) -> Defense:
        return policy.choose(asked, shield.circuit, self.settings)

    def plan(self, question: Question) -> Plan:
        shield = self.shield  # one request, one circuit, even if another goes live meanwhile
        return Plan(shield, self.choose(question.defense, shield), question.pixel_check)

    def prepare(self, image: ImageSource, plan: Plan | None = None, budget: PixelBudget = nullcontext) -> Prepared:
        plan = plan or Plan(self.shield, "none")
        at_least = None if self.backbone.runtime.exact else 2 * self.backbone.preprocess.side
        with decoding(image, self.settings, at_least, budget) as decoded:
            fitted = self.backbone.fit(decoded.image)
        return Prepared(fitted, reencoded(fitted) if plan.pixel_check else None, decoded.size, plan)

    def look(self, batch: Sequence[Prepared]) -> list[Sighting | TextblindError]:
        """The forward pass. It raises only `torch.AcceleratorError`, after which the device is lost."""
        runs = groupby(batch, key=lambda item: item.plan.shield)
        return [result for _, run in runs for result in self._look_or_split(list(run))]

    def warm_up(self) -> None:
        """Pay the first pass's set-up before a caller does, and raise if the model cannot run."""
        [seen] = self.look([self.prepare(Image.new("RGB", (8, 8)))])
        if isinstance(seen, TextblindError):
            raise seen

    def _see(self, images: Iterable[ImageSource], plan: Plan) -> Iterator[Sighting | TextblindError]:
        if isinstance(images, str | bytes):
            raise InvalidInput("The images are one path or one file's bytes. Give a list of them.")
        for batch in self._prepared_batches(images, plan):
            sightings = iter(self.look([item for item in batch if isinstance(item, Prepared)]))
            yield from (next(sightings) if isinstance(item, Prepared) else item for item in batch)

    def _prepared_batches(self, images: Iterable[ImageSource], plan: Plan) -> Iterator[list[Prepared | TextblindError]]:
        pixels = Budget(self.settings.max_pixels_in_flight, "pixels being decoded")

        def prepare(image: ImageSource) -> Prepared | TextblindError:
            try:
                return self.prepare(image, plan, pixels.wait_for)
            except TextblindError as error:
                return error

        # A PIL image is not for two threads, and a generator may reuse what it yields.
        if not isinstance(images, list) or len(images) < 2 or any(isinstance(each, Image.Image) for each in images):
            yield from batched(map(prepare, images), self.batch_size)
            return
        with ThreadPoolExecutor(cores(), "decode") as decoders:
            yield from (list(decoders.map(prepare, batch)) for batch in batched(images, self.batch_size))

    def _look_or_split(self, batch: list[Prepared]) -> list[Sighting | TextblindError]:
        try:
            return self._look(batch)
        except Exception as error:
            out_of_memory = is_out_of_memory(error)
            if isinstance(error, torch.AcceleratorError) and not out_of_memory:
                raise
            log.warning("A batch of %d failed: %r", len(batch), error)
        # Outside the handler, whose traceback would keep the failed batch's memory alive.
        self.backbone.runtime.synchronize()
        if len(batch) > 1:
            return self._look_or_split(batch[: len(batch) // 2]) + self._look_or_split(batch[len(batch) // 2 :])
        if out_of_memory:
            return [Unavailable("The device ran out of memory. Try again, or use a smaller model.")]
        return [InferenceFailed("The model failed on this image. The log has the cause.")]

    @torch.inference_mode()
    def _look(self, batch: list[Prepared]) -> list[Sighting | TextblindError]:
        shield, grid = batch[0].plan.shield, (self.backbone.grid, self.backbone.grid)
        rows = [(image, item.plan.defense) for item in batch for image in (item.fitted, item.copy) if image]
        pixels, defenses = self.backbone.inputs([image for image, _ in rows]), [defense for _, defense in rows]
        # Head edits branch on what they find, which a graph cannot.
        replayed = self.use_graphs and shield is self.shield and set(shield.applied(defenses)) == {"redirect"}
        views = self._graphs(shield)(pixels) if replayed else shield(pixels, defenses)
        seen = zip(*(view.cpu().numpy() for view in views), strict=True)

        def sighting(item: Prepared) -> Sighting | TextblindError:
            own, copy = next(seen), next(seen) if item.copy else None
            if not all(np.isfinite(part).all() for part in (*own, *(copy or ()))):
                return InferenceFailed(
                    "The model gave a non-finite result for this image. Try TEXTBLIND_PRECISION=fp32."
                )
            suspected = bool(own[0][0] @ copy[0][0] < shield.circuit.least_agreement) if copy else None
            embeddings, scores, is_text = copy if copy and suspected else own
            patches = scores.reshape(grid), is_text.reshape(grid)
            return Sighting(embeddings, *patches, item.size, item.plan.defense, shield.id, suspected)

        return list(map(sighting, batch))

    def _find_circuit(self, report: Report) -> Circuit:
        def mine() -> Circuit:
            from textblind.mining.miner import Miner  # open_clip's vocabulary takes a second to import

            return Miner(self.backbone, limits=self.settings, report=report).run()

        settings, backbone = self.settings, self.backbone
        return shelf.find_or_mine(settings.circuit, settings.data_dir, backbone.fingerprint, backbone.name, mine)
