from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from secrets import token_bytes
from threading import Event

import pytest

from cluster import eventually
from textblind import Settings
from textblind.errors import NotFound, Overloaded, TooLarge
from textblind.jobs.connection import TIMEOUT, connect
from textblind.jobs.queue import KEPT, RETRIES, JobQueue, JobRequest
from textblind.jobs.worker import MiningWorker
from textblind.mining.recipe import Recipe


@pytest.fixture
def queue(redis_server):
    redis_server.client.flushall()
    return JobQueue(redis_server.client, "weights")


def submit(queue, seed=0, photos=(), **limits):
    return queue.submit(JobRequest(Recipe(seed=seed), list(photos), True), [], "circuit", Settings(**limits))


def test_simultaneous_submissions_of_one_job_make_one_job(queue):
    with ThreadPoolExecutor(8) as pool:
        ids = {job.id for job in pool.map(lambda _: submit(queue), range(32))}

    assert queue.rq_queue.job_ids == list(ids)


def test_pending_photos_are_capped_until_a_job_ends(queue):
    first = submit(queue, 0, [bytes(600)], max_pending_photo_bytes=1000)
    with pytest.raises(Overloaded):
        submit(queue, 1, [bytes(600)], max_pending_photo_bytes=1000)
    with pytest.raises(TooLarge):
        submit(queue, 1, [bytes(1001)], max_pending_photo_bytes=1000)
    queue.update(first.id, status="cancelled")

    assert submit(queue, 1, [bytes(600)], max_pending_photo_bytes=1000).status == "queued"


def test_pending_jobs_are_capped(queue):
    submit(queue, 0, max_pending_jobs=1)
    with pytest.raises(Overloaded):
        submit(queue, 1, max_pending_jobs=1)


def test_a_cancelled_job_cannot_succeed_or_activate(queue, redis_server):
    job = submit(queue)
    queue.update(job.id, status="cancelled")

    assert (
        queue.update(job.id, lambda transaction: transaction.set("late", 1), status="succeeded").status == "cancelled"
    )
    assert not redis_server.client.exists("late")


def test_only_the_latest_ended_jobs_are_kept(queue):
    ids = [queue.update(submit(queue, seed).id, status="failed").id for seed in range(KEPT + 1)]

    assert [job.id for job in queue.all()] == ids[:0:-1]
    with pytest.raises(NotFound):
        queue.get(ids[0])


def test_a_job_that_kills_every_worker_fails_in_the_end(queue, redis_server):
    job, registry = submit(queue, photos=[b"photo"]), queue.rq_queue.started_job_registry
    for _ in range(RETRIES + 1):
        queue.fail_abandoned()
        assert queue.get(job.id).ended_at is None
        # As a worker leaves it that died long ago.
        queue.rq_queue.fetch_job(queue.rq_queue.pop_job_id()).set_status("started")
        redis_server.client.zadd(registry.key, {f"{job.id}:execution": 1})
        registry.cleanup()
    queue.fail_abandoned()

    assert "died in each of 3 attempts" in queue.get(job.id).error
    assert queue.request_of(job) is None


def test_a_cancelled_job_does_not_wait_for_a_worker_to_drop_it(queue, redis_server):
    assert queue.cancel(submit(queue).id).status == "cancelled"
    assert (queue.rq_queue.job_ids, redis_server.client.keys("rq:job:*")) == ([], [])


def test_an_ended_jobs_photos_leave_the_disk_too(queue, redis_server):
    def on_disk():
        eventually(lambda: not redis_server.client.info("persistence")["aof_rewrite_in_progress"])
        return any(photo in file.read_bytes() for file in folder.rglob("*.aof*"))

    folder, photo = Path(redis_server.client.config_get("dir")["dir"]), token_bytes(100)
    queue.cancel(submit(queue, photos=[photo]).id)
    assert on_disk()
    queue.purge_deleted_photos()

    eventually(lambda: not on_disk(), seconds=10)


def test_counting_workers_leaves_the_servers_timeout_short(queue, redis_server):
    MiningWorker(redis_server.url, {"weights": None}, Settings(), Event()).register_birth()
    redis = connect(redis_server.url)

    assert JobQueue(redis, "weights").workers() == 1
    assert redis.connection_pool.connection_kwargs["socket_timeout"] == TIMEOUT
