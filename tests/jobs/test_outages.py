"""Workers, Redis and servers that die."""

import signal

import pytest

import cluster
from cluster import eventually
from textblind.defended.circuit_files import CircuitFiles
from textblind.jobs.store import CircuitStore

LONG = {"samples": 1_500}


@pytest.fixture(scope="module")
def admin(replica, redis_server):
    with replica(redis_url=redis_server.url) as admin:
        yield admin


@pytest.fixture
def worker(redis_server, reader, tmp_path):
    return lambda: cluster.worker(redis_server.url, reader.model, tmp_path)


def under_way(job):
    return job["stage"] == "survey"


def test_a_job_with_no_worker_says_so(admin, redis_server):
    job = admin.mine(seed=9).json()

    assert "textblind worker" in job["reason"]
    assert not cluster.worker_is_healthy(redis_server.url)
    admin.delete(f"/mine/{job['id']}")


def test_a_killed_workers_job_runs_again_and_succeeds(admin, worker, photos):
    job_id = admin.submit(photos, seed=1, **LONG)
    with worker() as first:
        admin.wait(job_id, under_way)
        first.kill()
    with worker():
        admin.wait(job_id, lambda job: job["attempts"] == 2, seconds=120)

        assert admin.wait(job_id)["status"] == "succeeded"


def test_a_stopped_worker_hands_its_job_back_without_using_up_a_retry(admin, worker, redis_server):
    job_id = admin.submit(samples=100_000)
    with worker() as process:
        admin.wait(job_id, under_way)
        process.terminate()
        assert process.wait(20) == 0

    assert admin.get(f"/mine/{job_id}").json()["status"] == "queued"
    assert redis_server.client.hmget(f"rq:job:{job_id}", "status", "retries_left") == [b"queued", b"2"]
    admin.delete(f"/mine/{job_id}")


def test_redis_stopped_and_started_under_traffic_loses_nothing(admin, worker, redis_server, photos, reader):
    stored = {each["id"] for each in admin.get("/circuits").json()["circuits"]}
    with cluster.traffic([admin.server.url], photos[0], reader.words) as answers, worker():
        running, queued = admin.submit(photos, seed=2, **LONG), admin.submit(photos, seed=3)
        admin.wait(running, under_way)
        redis_server.kill()

        refusal = admin.mine()
        assert refusal.status_code == 503
        assert "Redis is not available" in refusal.text and cluster.PASSWORD not in refusal.text
        eventually(lambda: "textblind_redis_up 0.0" in admin.get("/metrics").text)
        [seen] = answers.values()
        enough = len(seen) + 40
        eventually(lambda: len(seen) > enough)
        redis_server.start()

        jobs = [admin.wait(running), admin.wait(queued)]
        assert [job["status"] for job in jobs] == ["succeeded"] * 2
        admin.post(f"/circuits/{jobs[1]['circuit']}/activate").raise_for_status()
        eventually(lambda: seen[-1] == jobs[1]["circuit"])
    assert {each["id"] for each in admin.get("/circuits").json()["circuits"]} == stored | {
        job["circuit"] for job in jobs
    }
    assert "textblind_redis_up 1.0" in admin.get("/metrics").text
    assert cluster.PASSWORD not in admin.server.log.read_text()


def test_a_redis_that_hangs_does_not_hold_up_classification(admin, redis_server, photos, reader):
    with cluster.traffic([admin.server.url], photos[0], reader.words) as answers:
        redis_server.process.send_signal(signal.SIGSTOP)
        try:
            before = len(answers[admin.server.url])
            assert admin.get("/mine").status_code == 503
            assert len(answers[admin.server.url]) > before
        finally:
            redis_server.process.send_signal(signal.SIGCONT)


def test_the_active_circuit_survives_restarts_of_redis_and_the_server(
    admin, replica, redis_server, reader_circuit, tmp_path
):
    chosen = reader_circuit.model_copy(update={"alpha": 0.9})
    CircuitStore(redis_server.client, chosen.fingerprint).add(chosen)
    admin.post(f"/circuits/{chosen.id}/activate").raise_for_status()
    redis_server.kill()
    redis_server.start()

    with replica(tmp_path, redis_url=redis_server.url) as newcomer:
        assert newcomer.circuit == chosen.id
        eventually(lambda: CircuitFiles(tmp_path, chosen.fingerprint).kept() == chosen)
    redis_server.kill()
    with replica(tmp_path, redis_url=redis_server.url) as alone:
        assert alone.circuit == chosen.id
        redis_server.start()


def test_an_emptied_redis_gets_the_active_circuit_back(admin, redis_server, reader_circuit):
    serving = admin.circuit
    redis_server.client.flushall()

    eventually(lambda: CircuitStore(redis_server.client, reader_circuit.fingerprint).active_id() == serving)
    assert admin.get(f"/circuits/{serving}").status_code == 200
