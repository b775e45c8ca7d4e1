"""The RQ worker. It does not fork, since a forked child cannot use CUDA, so it sends its own heartbeats."""

import logging
import socket
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from datetime import timedelta
from threading import Event, Thread
from types import FrameType

import rq
from redis import RedisError
from redis.client import Pipeline
from rq.exceptions import StopRequested
from rq.executions import Execution
from rq.job import Job
from rq.serializers import JSONSerializer
from rq.worker_registration import register

from textblind.jobs.connection import connect, reaching_redis
from textblind.jobs.queue import JobQueue, RqQueue
from textblind.jobs.records import now
from textblind.jobs.task import Interrupted, Load, Task
from textblind.settings import Settings

log = logging.getLogger(__name__)

BEAT_SECONDS = 5  # also how often an idle worker looks for abandoned jobs
DEAD_AFTER = 30  # seconds without a heartbeat, after which a job is given to another worker

_worker: ContextVar[MiningWorker] = ContextVar("worker")


class MiningWorker(rq.SimpleWorker):
    max_connection_wait_time = 2.0

    def __init__(self, url: str, models: Mapping[str, Load], settings: Settings, stopping: Event) -> None:
        """Take jobs for `models`, which are by fingerprint. Each has its own queue."""
        redis, self._models, self._stopping = connect(url), models, stopping
        self._jobs = {fingerprint: JobQueue(redis, fingerprint) for fingerprint in models}
        self._task = lambda job_id, fingerprint: Task(job_id, connect(url), fingerprint, settings, stopping)
        super().__init__(
            [jobs.rq_queue for jobs in self._jobs.values()],
            connection=redis,
            queue_class=RqQueue,
            serializer=JSONSerializer,
            worker_ttl=BEAT_SECONDS + 15,  # RQ waits on the queue for 15 s less than this
            maintenance_interval=BEAT_SECONDS - 1,
            job_monitoring_interval=BEAT_SECONDS,
        )

    def mine(self, job: Job) -> None:
        fingerprint = next(name for name, jobs in self._jobs.items() if jobs.rq_queue.name == job.origin)
        try:
            self._task(job.id, fingerprint).run(self._models[fingerprint])
        except Interrupted:
            job.retries_left = (job.retries_left or 0) + 1  # an orderly stop is not the job's fault
            raise

    def perform_job(self, job: Job, queue: rq.Queue, execution: Execution) -> bool:
        def beat() -> None:
            while not done.wait(BEAT_SECONDS):
                with suppress(RedisError):
                    self.maintain_heartbeats(job, execution)

        done, heart = Event(), Thread(target=beat, name="heartbeat", daemon=True)
        _worker.set(self)
        heart.start()
        try:
            return super().perform_job(job, queue, execution)
        finally:
            done.set()
            heart.join()

    def heartbeat(self, timeout: int | None = None, pipeline: Pipeline | None = None) -> None:
        """Send a heartbeat and register again. RQ registers only once, and a long outage lets that record expire."""
        super().heartbeat(timeout, pipeline)
        (pipeline or self.connection).hset(self.key, mapping=self.serialize())
        register(self, pipeline)

    def subscribe(self) -> None:
        """Do not subscribe to RQ's commands. Nothing sends them, and unsubscribing can delay the exit by a minute."""

    def get_heartbeat_ttl(self, job: Job, working_time: float = 0.0) -> int:
        return DEAD_AFTER

    def run_maintenance_tasks(self) -> None:
        super().run_maintenance_tasks()
        for jobs in self._jobs.values():
            jobs.fail_abandoned()

    def request_stop(self, signum: int, frame: FrameType | None) -> None:
        self._stopping.set()
        super().request_stop(signum, frame)


def perform() -> None:
    """Run the current job. Queued jobs name this function by its path, so it must not move."""
    job = rq.get_current_job()
    assert job
    _worker.get().mine(job)


def work(url: str, models: Mapping[str, Load], settings: Settings, *, once: bool) -> None:
    """Run jobs until told to stop, through any outage of Redis."""
    stopping = Event()
    names = " and ".join(filter(None, (settings.model, settings.vlm)))
    log.info("Waiting for mining jobs for %s (weights %s)", names, " and ".join(models))
    with suppress(StopRequested):
        while not stopping.is_set():
            try:
                worker = MiningWorker(url, models, settings, stopping)
                # Below a warning, RQ logs its housekeeping every few seconds.
                if worker.work(max_jobs=1 if once else None, logging_level="WARNING") and once:
                    return
            except RedisError as error:
                log.warning("Waiting for Redis: %s", error)
            stopping.wait(2)


def is_alive_here(url: str) -> bool:
    """Return whether a worker on this host has sent a heartbeat lately."""
    with reaching_redis():
        workers = rq.Worker.all(connect(url), serializer=JSONSerializer)
    since = now() - timedelta(seconds=DEAD_AFTER)
    return any(w.hostname == socket.gethostname() and w.last_heartbeat and w.last_heartbeat > since for w in workers)
