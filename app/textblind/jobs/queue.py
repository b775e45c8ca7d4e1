"""Mining jobs for one set of weights. RQ delivers them; their state is kept here, and changes in transactions."""

import hashlib
import json
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

import rq
from more_itertools import map_except
from pydantic import ValidationError
from redis import Redis, ResponseError
from rq.job import JobStatus
from rq.serializers import JSONSerializer

from textblind.errors import NotFound, Overloaded, TooLarge, quoted
from textblind.jobs.connection import key
from textblind.jobs.records import PENDING, STATUSES, Job, Status, now
from textblind.mining.recipe import Recipe
from textblind.settings import MB, Settings

TASK = "textblind.jobs.worker.perform"
RETRIES = 2  # after a worker dies. A job that kills every worker must not go round for ever.
KEPT = 100  # ended jobs of each status
LOCK_SECONDS = 15
SILENT_AFTER = timedelta(seconds=15)  # three heartbeats


class JobRequest(NamedTuple):
    recipe: Recipe
    photos: list[bytes]
    activate: bool

    @property
    def digest(self) -> str:
        photos = [hashlib.sha256(photo).hexdigest() for photo in self.photos]
        return hashlib.sha256(json.dumps([self.recipe.model_dump(), photos, self.activate]).encode()).hexdigest()


class RqQueue(rq.Queue):
    def acquire_maintenance_lock(self) -> bool:
        # RQ's two locks last 15 and 5 minutes, and a worker that died holding them would delay every retry as long.
        if acquired := bool(self.connection.set(self.registry_cleaning_key, 1, nx=True, ex=LOCK_SECONDS)):
            self.connection.delete(self.started_job_registry.cleanup_lock_key)
        return acquired


class JobQueue:
    def __init__(self, redis: Redis, fingerprint: str) -> None:
        self._redis: Any = redis  # redis-py types every reply as "a value or an awaitable"
        self._key: Callable[..., str] = lambda *names: key(fingerprint, *names)
        self._pending = self._key("pending")  # job id to the digest of its order and the bytes of its photos
        self._unscrubbed = self._key("unscrubbed")  # set while deleted photos may still be in Redis's files
        self.rq_queue = RqQueue(f"textblind-{fingerprint}", connection=redis, serializer=JSONSerializer)

    def submit(
        self, order: JobRequest, skipped: list[str], replaces: str, settings: Settings, model: str | None = None
    ) -> Job:
        """Queue a job and return it, or return the pending job with the same request.

        Raises `Overloaded` if too much is pending, and `TooLarge` if the photos alone are over the limit.
        """
        digest, size = order.digest, sum(map(len, order.photos))
        job = Job(
            id=secrets.token_hex(8),
            model=model,
            parameters=order.recipe.model_dump(exclude={"vocabulary"}),
            activate=order.activate,
            photos=len(order.photos),
            skipped=skipped,
            replaces=replaces,
        )

        def add(transaction: Any) -> Job:
            pending = {name.decode(): json.loads(entry) for name, entry in transaction.hgetall(self._pending).items()}
            twins = (name for name, (other, _) in pending.items() if other == digest)
            for twin in map_except(self.get, twins, NotFound):
                return twin
            _check_room(size, [held for _, held in pending.values()], settings)
            transaction.multi()
            transaction.hset(self._pending, job.id, json.dumps([digest, size]))
            transaction.rpush(self._key("order", job.id), order.recipe.model_dump_json(), *order.photos)
            self._write(transaction, job)
            # No time limit: a large model takes hours on a CPU, and heartbeats tell slow from dead.
            options = {"timeout": -1, "result_ttl": 0, "failure_ttl": 3600, "retry": rq.Retry(RETRIES)}
            self.rq_queue.enqueue_call(TASK, job_id=job.id, pipeline=transaction, **options)  # type: ignore[arg-type]
            return job

        return self._redis.transaction(add, self._pending, value_from_callable=True)

    def get(self, job_id: str) -> Job:
        if (record := self._redis.get(self._key("job", job_id))) is None:
            raise NotFound(f"There is no job {quoted(job_id)}. GET /mine lists them.")
        try:
            return Job.model_validate_json(record)
        except ValidationError:
            raise NotFound(f"The record of job {quoted(job_id)} is damaged. Submit the job again.") from None

    def has(self, job_id: str) -> bool:
        return bool(self._redis.exists(self._key("job", job_id)))

    def all(self) -> list[Job]:
        """Return the pending and recent jobs, the newest first."""
        names = self._redis.zunion([self._key("jobs", status) for status in STATUSES])
        records = self._redis.mget([self._key("job", name.decode()) for name in names]) if names else []
        jobs = map_except(Job.model_validate_json, filter(None, records), ValidationError)
        return sorted(jobs, key=lambda job: job.created_at, reverse=True)

    def request_of(self, job: Job) -> JobRequest | None:
        """Return the job's recipe and photos, or None once it has ended."""
        parts = self._redis.lrange(self._key("order", job.id), 0, -1)
        return JobRequest(Recipe.model_validate_json(parts[0]), parts[1:], job.activate) if parts else None

    def update(self, job_id: str, also: Callable[[Any], None] | None = None, **changes: Any) -> Job:
        """Change a pending job, with the commands of `also` in the same transaction. An ended job stays as it is."""

        def change(transaction: Any) -> Job:
            if (old := self.get(job_id)).status not in PENDING:
                return old
            job = old.model_copy(update=changes)
            transaction.multi()
            if job.status not in PENDING:
                job.ended_at, job.stage = now(), None
                transaction.hdel(self._pending, job_id)
                transaction.delete(self._key("order", job_id))
                if job.photos:
                    transaction.set(self._unscrubbed, 1)
                self._forget_old(transaction, job.status)
            transaction.zrem(self._key("jobs", old.status), job_id)
            self._write(transaction, job)
            if also:
                also(transaction)
            return job

        return self._redis.transaction(change, self._key("job", job_id), value_from_callable=True)

    def cancel(self, job_id: str) -> Job:
        job = self.update(job_id, status="cancelled")
        if self.rq_queue.remove(job_id):  # no worker has taken it, and none need
            self._redis.delete(rq.job.Job.key_for(job_id))
        return job

    def purge_deleted_photos(self) -> None:
        """Have Redis rewrite its append-only file, which otherwise keeps deleted photos, possibly for months."""
        if self._redis.exists(self._unscrubbed):
            with suppress(ResponseError):  # a hosted Redis may forbid these commands
                state = self._redis.info("persistence")
                busy = state.get("aof_rewrite_in_progress")
                if not busy and self._redis.delete(self._unscrubbed) and state.get("aof_enabled"):
                    self._redis.bgrewriteaof()

    def fail_abandoned(self) -> None:
        """End the jobs that RQ has given up on."""
        for job_id in map(bytes.decode, self._redis.hkeys(self._pending)):
            delivery = self.rq_queue.fetch_job(job_id)
            if delivery is None or delivery.get_status(refresh=False) == JobStatus.FAILED:
                error = f"The worker died in each of {RETRIES + 1} attempts. Check its log and its memory limit."
                try:
                    self.update(job_id, status="failed", error=error)
                except NotFound:  # its record is damaged or gone
                    self._redis.delete(self._key("order", job_id))
                    self._redis.hdel(self._pending, job_id)
                    for status in PENDING:
                        self._redis.zrem(self._key("jobs", status), job_id)

    def counts(self) -> dict[Status, int]:
        return {status: self._redis.zcard(self._key("jobs", status)) for status in STATUSES}

    def last_failure(self) -> float:
        return next(
            (moment for _, moment in self._redis.zrange(self._key("jobs", "failed"), -1, -1, withscores=True)), 0
        )

    def is_being_run(self, job_id: str) -> bool:
        """Return whether a worker has sent a heartbeat for the job lately."""
        delivery = self.rq_queue.fetch_job(job_id)
        return bool(delivery and delivery.last_heartbeat and now() - delivery.last_heartbeat < SILENT_AFTER)

    def workers(self) -> int:
        # Not Worker.all, which raises this connection's timeout to 7 minutes.
        names = rq.Worker.all_keys(queue=self.rq_queue)
        return self._redis.exists(*names) if names else 0

    def _write(self, transaction: Any, job: Job) -> None:
        transaction.set(self._key("job", job.id), job.model_dump_json())
        transaction.zadd(self._key("jobs", job.status), {job.id: time.time()})

    def _forget_old(self, transaction: Any, status: Status) -> None:
        for name in map(bytes.decode, self._redis.zrange(self._key("jobs", status), 0, -KEPT)):
            transaction.zrem(self._key("jobs", status), name)
            transaction.delete(self._key("job", name))


def _check_room(size: int, held: list[int], settings: Settings) -> None:
    if size > settings.max_pending_photo_bytes:
        raise TooLarge(
            f"Scaled down, the photos are over the limit of {settings.max_pending_photo_bytes / MB:g} MB. Send fewer."
        )
    if len(held) >= settings.max_pending_jobs or size + sum(held) > settings.max_pending_photo_bytes:
        raise Overloaded("Too many mining jobs or photos are pending. Wait for a job to end, or cancel one.")
