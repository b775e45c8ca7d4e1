"""Runs one mining job, from its request to a stored circuit."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Event
from typing import TYPE_CHECKING, Any

from redis import Redis, RedisError

from textblind.defended.active_circuit import check_admissible
from textblind.defense.circuit import Circuit
from textblind.errors import CircuitError, NotFound, TextblindError
from textblind.jobs.queue import JobQueue, JobRequest
from textblind.jobs.records import Job
from textblind.jobs.store import CircuitStore
from textblind.settings import Settings

if TYPE_CHECKING:
    from textblind.mining.miner import Miner

log = logging.getLogger(__name__)

Load = Callable[[], Callable[..., "Miner[Any]"]]  # loads a model, and returns its miner's constructor

REPORT_SECONDS = 0.5


class Interrupted(Exception):
    """The worker is stopping, and the job should run again elsewhere."""


class _Ended(Exception):
    """The job was cancelled, or another worker finished it."""


class Task:
    def __init__(self, job_id: str, redis: Redis, fingerprint: str, settings: Settings, stopping: Event) -> None:
        self._id, self._fingerprint, self._settings, self._stopping = job_id, fingerprint, settings, stopping
        self._queue, self._store = JobQueue(redis, fingerprint), CircuitStore(redis, fingerprint)
        self._reported = 0.0

    def run(self, load: Load) -> None:
        try:
            attempts = self._persist(lambda: self._queue.get(self._id)).attempts + 1
            job = self._update(status="running", progress=0, stage="load", attempts=attempts)
            if order := self._persist(lambda: self._queue.request_of(job)):
                log.info("Job %s started", job.id, extra={"attempt": attempts})
                self._mine(job, order, load())
        except _Ended, NotFound:
            log.info("Job %s has ended elsewhere", self._id)
        except Interrupted:
            with suppress(RedisError):
                self._queue.update(self._id, status="queued", progress=0, stage=None)
            raise
        except Exception as error:
            expected = isinstance(error, TextblindError)
            log.error("Job %s failed: %s", self._id, error, exc_info=not expected)
            self._update(
                status="failed", error=str(error) if expected else f"Mining failed: {error!r}. See the worker's log."
            )

    def _mine(self, job: Job, order: JobRequest, make_miner: Callable[..., Miner[Any]]) -> None:
        miner = make_miner(order.recipe, order.photos or None, settings=self._settings, report=self._report)
        circuit = miner.run()
        self._persist(lambda: self._store.add(circuit))  # first, so that no later fault can lose it
        self._update(circuit=circuit.id)
        reason = self._objection(circuit) if order.activate else "The job asked not to activate it."
        if not reason and (rival := self._persist(lambda: self._rival(job))):
            reason = miner.objection_to_replacing(rival)

        def activate(transaction: Any) -> None:
            CircuitStore(transaction, self._fingerprint).activate(circuit.id)

        outcome = {"activated": not reason, "reason": reason}
        job = self._update(also=None if reason else activate, status="succeeded", progress=1, **outcome)
        log.info("Job %s %s", job.id, job.status, extra={"circuit": job.circuit, "activated": job.activated})

    def _rival(self, job: Job) -> Circuit | None:
        """Return the active circuit or, if that cannot be read, the one that the replicas went on serving."""
        for circuit_id in filter(None, (self._store.active_id(), job.replaces)):
            try:
                return self._store.get(circuit_id)
            except (CircuitError, NotFound) as error:
                log.warning("Job %s cannot be compared with circuit %s: %s", job.id, circuit_id, error)
        return None

    def _objection(self, circuit: Circuit) -> str | None:
        try:
            check_admissible(circuit, self._settings)
        except CircuitError as error:
            return str(error)
        return None

    def _report(self, stage: str, done: float) -> None:
        if self._stopping.is_set():
            raise Interrupted
        if time.monotonic() - self._reported > REPORT_SECONDS:
            try:
                if self._queue.update(self._id, status="running", stage=stage, progress=round(done, 3)).ended_at:
                    raise _Ended
                self._reported = time.monotonic()
            except RedisError:  # mining goes on; try less often, as each try may wait for a timeout
                self._reported = time.monotonic() + 10 * REPORT_SECONDS

    def _update(self, **changes: Any) -> Job:
        return self._persist(lambda: self._queue.update(self._id, **changes))

    def _persist[T](self, work: Callable[[], T]) -> T:
        """Return the result of `work`, trying again while Redis is down.

        Raises `Interrupted` if the worker is stopping.
        """
        while True:
            try:
                return work()
            except RedisError as error:
                log.warning("Waiting for Redis: %s", error)
                if self._stopping.wait(2):
                    raise Interrupted from None
