"""The model's side of the server: its weights, its circuits and its thread."""

import logging
import os
import time
from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import NamedTuple, Protocol

from starlette.concurrency import run_in_threadpool

from textblind.classify.classifier import Classifier
from textblind.classify.forward import BatchItem, Encoded
from textblind.classify.preparation import PreparedImage
from textblind.defended.active_circuit import ActiveCircuit, AnyShield
from textblind.errors import DeviceLost, NotFound, StillLoading
from textblind.inputs.labels import LabelSet, common_labels
from textblind.inputs.policy import Policy
from textblind.jobs.connection import reaching_redis
from textblind.jobs.policies import PolicyStore
from textblind.models.embedder import Vectors
from textblind.models.runtime.faults import device_errors
from textblind.models.spec import Spec
from textblind.schemas import Defense, DefenseChoice
from textblind.server.engine.batcher import Batcher
from textblind.server.metrics import Metrics
from textblind.settings import Settings
from textblind.support.budget import Budget

log = logging.getLogger(__name__)


class Plan(NamedTuple):
    """A request's circuit and defense. They stay the same even if another circuit goes live meanwhile."""

    circuit: str
    defense: Defense


class Runner(Protocol):
    """What the inference routes need from a `ModelRunner`, which may be in another process."""

    async def spec(self) -> Spec: ...
    async def plan(self, asked: DefenseChoice | None, circuit: str | None) -> Plan: ...
    async def embed(self, label_set: LabelSet) -> Vectors: ...
    async def encode(self, image: PreparedImage, plan: Plan) -> Encoded: ...
    async def policy(self, name: str) -> tuple[str, Policy]: ...
    async def background(self, circuit: str) -> Vectors: ...


class ModelRunner:
    """Owns the classifier and the one thread on which models run."""

    def __init__(self, settings: Settings, metrics: Metrics, policies: Callable[[], PolicyStore] | None = None) -> None:
        self.settings, self.metrics, self._policies = settings, metrics, policies
        self.compiled = False
        self._prompts = Budget(settings.max_prompts_waiting, "new labels waiting")
        self._classifier: Classifier | None = None
        self._batcher = Batcher(self._begin, size=1)

    def start(self, load: Callable[[], Classifier]) -> Future[None]:
        """Load the model on its own thread, while the server already answers health checks."""
        return self._batcher.start(lambda: self._adopt(load()))

    @property
    def classifier(self) -> Classifier:
        if self._classifier is None:
            raise StillLoading
        return self._classifier

    async def spec(self) -> Spec:
        return self.classifier.model.spec

    async def plan(self, asked: DefenseChoice | None, circuit: str | None) -> Plan:
        shield = await self.shield_of(self.classifier.active, circuit)
        return Plan(shield.id, self.classifier.active.defense(asked, shield))

    async def embed(self, label_set: LabelSet) -> Vectors:
        embedder = self.classifier.embedder
        if (known := embedder.known(label_set)) is not None:
            return known
        with self._prompts.hold(label_set.prompts), self.metrics.stage_duration.labels("labels").time():
            steps = embedder.steps(label_set, self._batcher.sharing.is_shared)
            # One step at a time: other callers' images and labels go between.
            while (vectors := await self.on_model_thread(steps.__next__)) is None:
                pass
        return vectors

    async def encode(self, image: PreparedImage, plan: Plan) -> Encoded:
        shield = await self.shield_of(self.classifier.active, plan.circuit)
        return await self._batcher.submit((BatchItem(image, shield, plan.defense), time.perf_counter()))

    async def policy(self, name: str) -> tuple[str, Policy]:
        """Return the stored policy `name` or `name@version`, after its full name."""
        if not self._policies:
            raise NotFound("This server stores no policies. Send the policy itself.")
        with reaching_redis():
            return self._policies().in_memory(name) or await run_in_threadpool(self._policies().get, name)

    async def background(self, circuit: str) -> Vectors:
        """Return the embeddings of the common labels that rules are scored against."""
        vocabulary = (await self.shield_of(self.classifier.active, circuit)).vocabulary
        return await self.embed(await run_in_threadpool(common_labels)) if vocabulary is None else vocabulary

    async def on_model_thread[T](self, work: Callable[[], T]) -> T:
        """Run a short piece of model work between two batches."""
        return await self._batcher.call(lambda: _or_exit(work))

    async def shield_of[S: AnyShield](self, active: ActiveCircuit[S], circuit_id: str | None) -> S:
        """Return a model's circuit by its id, by default the active one, without blocking the event loop."""
        with reaching_redis():
            return active.in_memory(circuit_id) or await run_in_threadpool(active.by_id, circuit_id)

    def _adopt(self, classifier: Classifier) -> None:
        classifier.model.runtime.claim_thread()
        classifier.warm_up()
        classifier.embedder.on_lookup = self.metrics.count_lookups
        self._batcher.size, self._classifier = classifier.batch_size, classifier
        if self.settings.compile:
            Thread(target=self._compile, name="compile", daemon=True).start()

    def _compile(self) -> None:
        classifier, recorded = self.classifier, self.classifier.shield
        self.compiled = classifier.compile()
        while classifier.model.runtime.device.type == "cuda":  # each circuit that goes live needs graphs of its own
            time.sleep(1)
            if classifier.shield is not recorded:
                recorded = classifier.shield
                classifier.record_graphs()

    def _begin(self, batch: list[tuple[BatchItem, float]]) -> Callable[[], list[Encoded]]:
        classifier, stages, started = self.classifier, self.metrics.stage_duration, time.perf_counter()
        pending = _or_exit(lambda: classifier.forward.begin([item for item, _ in batch]))

        def results() -> list[Encoded]:
            seen, queue = _or_exit(pending.results), stages.labels("queue")
            stages.labels("forward").observe(time.perf_counter() - started)
            self.metrics.batch_size.observe(len(batch))
            for _, arrived in batch:
                queue.observe(started - arrived)
            return seen

        return results


def _or_exit[T](work: Callable[[], T]) -> T:
    """Run `work`, and end the process if the device is lost: only a new process gets it back."""
    try:
        with device_errors():
            return work()
    except DeviceLost:
        log.critical("The device has failed, so the server is exiting", exc_info=True)
        os._exit(70)
