"""A server's side of the mining queue: it submits jobs, and polls for the active circuit."""

import logging
import time
from collections.abc import Callable, Iterable
from typing import Any

from redis import Redis, RedisError

from textblind.defended.model import DefendedModel
from textblind.errors import TextblindError, quoted
from textblind.inputs.images import PixelBudget
from textblind.inputs.thumbnails import small_jpeg
from textblind.jobs.connection import FOLLOW_SECONDS
from textblind.jobs.queue import JobQueue, JobRequest
from textblind.jobs.records import Job
from textblind.jobs.store import CircuitStore
from textblind.mining.corpus import check_photo_count
from textblind.mining.recipe import Recipe

log = logging.getLogger(__name__)

NO_WORKER = "No worker for this model is running. Start one with `textblind worker`."
WORKER_SILENT = "Its worker has stopped answering. It starts again when a worker is running."


class JobService:
    """The jobs and the stored circuits of one served model."""

    def __init__(self, defended: DefendedModel[Any, Any], redis: Redis) -> None:
        self.defended, self._settings, self._model = defended, defended.settings, defended.model
        self.queue, self.store = JobQueue(redis, self._model.fingerprint), CircuitStore(redis, self._model.fingerprint)

    def submit(
        self, recipe: Recipe, activate: bool, uploads: Iterable[tuple[str, Callable[[], bytes]]], budget: PixelBudget
    ) -> Job:
        """Scale the named uploads down and queue a job. Raises `InvalidInput` if too few can be read."""
        if activate:
            self.defended.active.refuse_if_pinned()
        serving, photos, skipped = self.defended.shield, [], []
        self.store.add(serving.circuit)  # the worker compares with it; this also finds an outage before the slow part
        for number, (name, read) in enumerate(uploads, 1):
            try:
                photos.append(small_jpeg(read(), 2 * self._model.side, self._settings, budget)[0])
            except TextblindError as error:
                skipped.append(f"Image {number}: {error}" + (f" Its name is {quoted(name)}." if name else ""))
        if photos or skipped:
            check_photo_count(len(photos), skipped)
        order = JobRequest(recipe, photos, activate)
        return self.explained(self.queue.submit(order, skipped, serving.id, self._settings, self._model.name))

    def explained(self, job: Job) -> Job:
        """Return `job`, with the reason why it waits if no worker is running it."""
        if job.status == "running" and not self.queue.is_being_run(job.id):
            return job.model_copy(update={"status": "queued", "stage": None, "reason": WORKER_SILENT})
        return job.model_copy(update={"reason": NO_WORKER}) if not job.ended_at and not self.queue.workers() else job

    def follow(self, observe: Callable[[JobQueue | None], None]) -> None:
        """Poll for the active circuit for ever. Unlike a subscription, this cannot miss a change made in an outage."""
        trouble = ""
        while True:
            try:
                try:
                    self.defended.active.sync()
                finally:
                    observe(self.queue)
                    self.queue.purge_deleted_photos()
                trouble = ""
            except Exception as error:
                if isinstance(error, RedisError):
                    observe(None)
                if trouble != (trouble := str(error)):
                    log.warning("Still serving circuit %s: %s", self.defended.shield.id, error)
            time.sleep(FOLLOW_SECONDS)
