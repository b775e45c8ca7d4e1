"""The model's side of the server: its weights, its circuits and its thread."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import NamedTuple, Protocol, TypeVar

from textblind.budget import Budget
from textblind.classifier import Classifier
from textblind.defense.shield import Shield
from textblind.embedder import Vectors
from textblind.errors import StillLoading, Unavailable
from textblind.forward import Finish, Seen, Shot
from textblind.labels import LabelSet
from textblind.models.compiler import compile_blocks
from textblind.models.runtime import is_device_lost, is_out_of_memory
from textblind.models.spec import Spec
from textblind.preparation import Prepared
from textblind.schemas import Defense, DefenseChoice
from textblind.server.batcher import Batcher
from textblind.server.coordinator import Coordinator
from textblind.server.metrics import Metrics
from textblind.server.pins import Pins
from textblind.settings import Settings

log = logging.getLogger(__name__)

T = TypeVar("T")


class Plan(NamedTuple):
    """One request has one circuit, even if another goes live meanwhile."""

    circuit: str
    defense: Defense


class Model(Protocol):
    """All that the inference routes ask of a `Backend`, which may be in another process."""

    async def spec(self) -> Spec: ...
    async def plan(self, asked: DefenseChoice | None, circuit: str | None) -> Plan: ...
    async def embed(self, label_set: LabelSet) -> Vectors: ...
    async def look(self, image: Prepared, plan: Plan) -> Seen: ...


class Backend:
    def __init__(self, settings: Settings, metrics: Metrics, coordinator: Coordinator | None = None) -> None:
        self.settings, self.metrics, self.coordinator = settings, metrics, coordinator
        self.compiled = self._use_graphs = False
        self._prompts = Budget(settings.max_prompts_waiting, "new labels waiting")
        self._classifier: Classifier | None = None
        self._pins, self._batcher = Pins(coordinator), Batcher(self._begin, size=1)

    def start(self, load: Callable[[], Classifier]) -> Future[None]:
        """Load the model on its own thread, while the server already answers health checks."""
        return self._batcher.start(lambda: self._adopt(load()))

    @property
    def classifier(self) -> Classifier:
        if self._classifier is None:
            raise StillLoading
        return self._classifier

    async def spec(self) -> Spec:
        return self.classifier.backbone.spec

    async def plan(self, asked: DefenseChoice | None, circuit: str | None) -> Plan:
        shield = await self._pins.shield(self.classifier, circuit)
        return Plan(shield.id, self.classifier.choose(asked, shield))

    async def embed(self, label_set: LabelSet) -> Vectors:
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

    async def look(self, image: Prepared, plan: Plan) -> Seen:
        shield = await self._pins.shield(self.classifier, plan.circuit)
        return await self._batcher.submit((Shot(image, shield, plan.defense), time.perf_counter()))

    async def on_model_thread(self, work: Callable[[], T]) -> T:
        """Run a short piece of model work between two batches."""
        return await self._batcher.call(lambda: _or_exit(work))

    def _adopt(self, classifier: Classifier) -> None:
        classifier.backbone.runtime.claim_thread()
        classifier.warm_up()
        classifier.embedder.on_lookup = self.metrics.count_lookups
        self._batcher.size, self._classifier = classifier.batch_size, classifier
        if self.settings.compile:
            Thread(target=self._compile, name="compile", daemon=True).start()

    def _compile(self) -> None:
        backbone = self.classifier.backbone
        backbone.runtime.claim_thread()
        self.compiled = compile_blocks(backbone)
        self._use_graphs = backbone.runtime.device.type == "cuda"  # only now, to record the compiled blocks

    def _begin(self, batch: list[tuple[Shot, float]]) -> Finish:
        classifier, stages, started = self.classifier, self.metrics.stage_duration, time.perf_counter()
        recorded: Shield | None = classifier.shield if self._use_graphs else None
        finish = _or_exit(lambda: classifier.forward.begin([shot for shot, _ in batch], recorded))

        def results() -> list[Seen]:
            seen, queue = _or_exit(finish), stages.labels("queue")
            stages.labels("forward").observe(time.perf_counter() - started)
            self.metrics.batch_size.observe(len(batch))
            for _, arrived in batch:
                queue.observe(started - arrived)
            return seen

        return results


def _or_exit(work: Callable[[], T]) -> T:
    """Only a new process, which the supervisor starts, gets a lost device back."""
    try:
        return work()
    except Exception as error:
        if is_out_of_memory(error):
            raise Unavailable("The device ran out of memory. Try again, or send less at once.") from None
        if not is_device_lost(error):
            raise
        log.critical("The device has failed, so the server is exiting", exc_info=True)
        os._exit(70)
