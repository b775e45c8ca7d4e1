"""Runs a `Classifier`'s stages for many callers at once, each stage on the right thread and within its budget."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from threading import Thread
from typing import TypeVar

import torch

from textblind.answers import Sighting, answer, embeddings
from textblind.budget import Budget
from textblind.classifier import Classifier, Plan, Prepared
from textblind.embedder import Vectors
from textblind.errors import StillLoading, TextblindError, Unavailable
from textblind.labels import LabelSet
from textblind.models.compiler import compile_blocks
from textblind.models.runtime import cores, is_out_of_memory
from textblind.schemas import Classification, Question
from textblind.server.batcher import Batcher
from textblind.server.metrics import Metrics
from textblind.server.uploads import Upload, image_bytes
from textblind.settings import Settings

log = logging.getLogger(__name__)

T = TypeVar("T")


class Engine:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.metrics = settings, Metrics()
        self.queue = Budget(settings.max_queue, "images waiting")
        self.bytes = Budget(settings.max_bytes_in_flight, "uploads in progress")
        self.compiled = False
        self.pixels = Budget(settings.max_pixels_in_flight, "pixels being decoded")
        self._prompts = Budget(settings.max_prompts_waiting, "new labels waiting")
        self._classifier: Classifier | None = None
        self._batcher = Batcher(self._look, size=1)
        self._decoders = ThreadPoolExecutor(cores() + 2, "decode")
        self._helpers = ThreadPoolExecutor(4, "helper")  # apart, so that huge images cannot hold up answers
        self.metrics.queue_depth.set_function(lambda: self.queue.used)

    def start(self, load: Callable[[], Classifier]) -> Future[None]:
        """Load the model on its own thread, while the server already answers health checks."""

        def adopt() -> None:
            classifier = load()
            classifier.backbone.runtime.claim_thread()
            classifier.warm_up()
            classifier.embedder.on_lookup = self.metrics.count_lookups
            self._batcher.size = classifier.backbone.runtime.batch_size
            self._classifier = classifier
            if self.settings.compile:
                Thread(target=self._compile, name="compile", daemon=True).start()

        return self._batcher.call(adopt)

    @property
    def classifier(self) -> Classifier:
        if self._classifier is None:
            raise StillLoading
        return self._classifier

    def admit(self) -> None:
        """Refuse a request that has no chance, before its body is read."""
        _ = self.classifier
        self.queue.check()

    async def classify(
        self, uploads: Sequence[Upload], question: Question
    ) -> tuple[str, list[Classification | TextblindError]]:
        """The circuit's id, and one result an image. A fault in the question is raised; one in an image is returned."""
        classifier = self.classifier
        plan, label_set = classifier.plan(question), LabelSet.of(question, self.settings)

        async def one(upload: Upload) -> Classification | TextblindError:
            seen = await self._see(upload, plan, after=label_vectors)
            if isinstance(seen, TextblindError):
                return seen
            vectors = label_vectors.result()
            result = await self.in_thread(
                lambda: answer(seen, label_set.labels, vectors, question, classifier.backbone)
            )
            self.metrics.count_answer(result)
            return result

        with self.queue.hold(len(uploads)):
            async with _together() as group:
                label_vectors = group.create_task(self.embed_labels(label_set))
                answers = [group.create_task(one(upload)) for upload in uploads]
        return plan.shield.id, [task.result() for task in answers]

    async def embed_images(self, uploads: Sequence[Upload], plan: Plan) -> Vectors:
        with self.queue.hold(len(uploads)):
            async with _together() as group:
                tasks = [group.create_task(self._see(upload, plan)) for upload in uploads]
        sightings = [task.result() for task in tasks]
        for seen in sightings:
            if isinstance(seen, Sighting):
                self.metrics.count_image(seen.defense, bool(seen.is_text.any()))
        return embeddings(sightings)

    async def in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._helpers.submit(work))

    async def on_model_thread(self, work: Callable[[], T]) -> T:
        """Run a short piece of model work between two batches."""
        return await asyncio.wrap_future(self._batcher.call(lambda: _or_exit(work)))

    async def embed_labels(self, label_set: LabelSet) -> Vectors:
        embedder = self.classifier.embedder
        if (known := embedder.known(label_set)) is not None:
            return known
        with self._prompts.hold(label_set.prompts), self.metrics.stage_duration.labels("labels").time():
            await asyncio.to_thread(embedder.check, label_set)
            steps = embedder.steps(label_set)
            # One step at a time: other callers' images and labels go between.
            while (vectors := await self.on_model_thread(steps.__next__)) is None:
                pass
        return vectors

    async def _see(
        self, upload: Upload, plan: Plan, after: Awaitable[object] | None = None
    ) -> Sighting | TextblindError:
        """The image is decoded at once, and joins a batch only `after` what could still refuse the request."""

        def prepare() -> Prepared:
            with self.metrics.stage_duration.labels("decode").time():
                return self.classifier.prepare(image_bytes(upload), plan, self.pixels.wait_for)

        try:
            prepared = await asyncio.wrap_future(self._decoders.submit(prepare))
        except TextblindError as error:
            return error.with_traceback(None)
        if after:
            await after
        return await asyncio.wrap_future(self._batcher.submit((prepared, time.perf_counter())))

    def _look(self, batch: list[tuple[Prepared, float]]) -> list[Sighting | TextblindError]:
        self.metrics.batch_size.observe(len(batch))
        for _, arrived in batch:
            self.metrics.stage_duration.labels("queue").observe(time.perf_counter() - arrived)
        with self.metrics.stage_duration.labels("forward").time():
            return _or_exit(lambda: self.classifier.look([prepared for prepared, _ in batch]))

    def _compile(self) -> None:
        backbone = self.classifier.backbone
        backbone.runtime.claim_thread()
        self.compiled = compile_blocks(backbone)
        self.classifier.use_graphs = backbone.runtime.device.type == "cuda"  # only now, to record the compiled blocks


@asynccontextmanager
async def _together() -> AsyncIterator[asyncio.TaskGroup]:
    """Tasks that end together, and raise the first failure as it is."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def _or_exit(work: Callable[[], T]) -> T:
    """After a device fault every later call fails too. Only a new process, which the supervisor starts, cures it."""
    try:
        return work()
    except Exception as error:
        if is_out_of_memory(error):
            raise Unavailable("The device ran out of memory. Try again, or send less at once.") from None
        if not isinstance(error, torch.AcceleratorError):
            raise
        log.critical("The device has failed, so the server is exiting", exc_info=True)
        os._exit(70)
