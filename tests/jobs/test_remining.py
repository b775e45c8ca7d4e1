"""Two replicas and a worker that share only a Redis."""

import io
import json
import zlib

import numpy as np
import pytest
from PIL import Image

import cluster
from cluster import GOOD_SEED, eventually
from inputs.pictures import encoded, picture
from textblind.defense.circuit import Circuit
from textblind.jobs.store import CircuitStore
from textblind.mining.synthetic import overlays

ENDLESS = {"samples": 100_000}


@pytest.fixture(scope="module")
def replicas(replica, redis_server, reader, tmp_path_factory):
    with (
        cluster.worker(redis_server.url, reader.model, tmp_path_factory.mktemp("worker")),
        replica(redis_url=redis_server.url) as first,
        replica(redis_url=redis_server.url) as second,
    ):
        yield first, second


@pytest.fixture
def admin(replicas, reader_circuit):
    admin = replicas[0]
    yield admin
    for job in admin.get("/mine").json()["jobs"]:
        admin.delete(f"/mine/{job['id']}")
    admin.post(f"/circuits/{reader_circuit.id}/activate").raise_for_status()


def orders(redis_server):
    return redis_server.client.keys("textblind:*:order:*")


def test_a_mined_circuit_goes_live_on_both_replicas_and_rolls_back_under_traffic(
    admin, replicas, photos, reader, reader_circuit
):
    with cluster.traffic([each.server.url for each in replicas], photos[0], reader.words) as answers:
        response = admin.mine(photos, seed=GOOD_SEED)
        assert (response.status_code, response.json()["status"]) == (202, "queued")
        assert response.headers["Location"] == f"/mine/{response.json()['id']}"
        job = replicas[1].wait(response.json()["id"])
        assert (job["status"], job["progress"], job["activated"], job["photos"]) == ("succeeded", 1, True, 60)
        eventually(lambda: all(seen[-1] == job["circuit"] for seen in answers.values()))

        replicas[1].post(f"/circuits/{reader_circuit.id}/activate").raise_for_status()
        eventually(lambda: all(seen[-1] == reader_circuit.id for seen in answers.values()))
    assert job["circuit"] != reader_circuit.id
    listed = admin.get("/circuits").json()
    assert listed["active"] == reader_circuit.id
    assert {each["id"]: each["active"] for each in listed["circuits"]} == {
        job["circuit"]: False,
        reader_circuit.id: True,
    }
    assert Circuit.parse(admin.get(f"/circuits/{job['circuit']}").content, "it").id == job["circuit"]


def test_a_worse_circuit_is_stored_but_not_activated_and_the_job_says_why(admin, photos, reader_circuit):
    # No head passes this z-test and eight images make a poor text direction.
    job = admin.wait(admin.submit(photos, samples=8, z=10, check_samples=200, seed=9))

    assert (job["status"], job["activated"]) == ("succeeded", False)
    assert reader_circuit.id in job["reason"] and "recovers" in job["reason"]
    assert admin.circuit == reader_circuit.id
    assert admin.post(f"/circuits/{job['circuit']}/activate").json() == {"active": job["circuit"]}
    assert admin.circuit == job["circuit"]


def test_a_circuit_from_twelve_photos_is_stored_but_does_not_go_live(admin, photos, reader_circuit):
    job = admin.wait(admin.submit(photos[:12], seed=1))

    assert (job["status"], job["activated"], admin.circuit) == ("succeeded", False, reader_circuit.id)
    assert "2 held-out images are too few" in job["reason"]
    assert admin.get(f"/circuits/{job['circuit']}").json()["self_check"]["images"] == 2


def test_an_embedding_pinned_to_a_circuit_does_not_shift_when_another_goes_live(
    admin, replicas, photos, reader, reader_circuit, redis_server
):
    noted = overlays.note(Image.open(io.BytesIO(photos[0])), reader.words[1], np.random.default_rng(0)).image
    noted.save(file := io.BytesIO(), "PNG")

    def embed(replica, **fields):
        return replica.post("/embed", files={"images": file.getvalue()}, data=fields).json()

    before = embed(admin)
    defense = "ablate" if reader_circuit.default_defense == "redirect" else "redirect"
    other = reader_circuit.model_copy(update={"default_defense": defense})
    CircuitStore(redis_server.client, other.fingerprint).add(other)
    admin.post(f"/circuits/{other.id}/activate").raise_for_status()
    eventually(lambda: replicas[1].circuit == other.id)

    assert embed(replicas[1])["embeddings"] != before["embeddings"]
    assert embed(replicas[1], circuit=before["circuit"]) == before


def test_a_job_can_ask_not_to_activate(admin, reader_circuit):
    job = admin.wait(admin.submit(activate=False, samples=8, check_samples=8))

    assert (job["status"], job["activated"], job["photos"]) == ("succeeded", False, 0)
    assert admin.get(f"/circuits/{job['circuit']}").json()["parameters"]["samples"] == 8
    assert admin.circuit == reader_circuit.id


def test_the_same_job_while_pending_returns_the_pending_one(admin, replicas, photos):
    first = admin.submit(photos, **ENDLESS)

    assert replicas[1].submit(photos, **ENDLESS) == first
    assert admin.submit(photos[1:], **ENDLESS) != first
    admin.delete(f"/mine/{first}")
    assert admin.submit(photos, **ENDLESS) != first


def test_cancelling_frees_the_worker_and_deletes_the_photos(admin, photos, redis_server):
    running, waiting = admin.submit(photos, **ENDLESS), admin.submit(photos, seed=2, **ENDLESS)
    assert admin.wait(running, lambda job: job["progress"] > 0 and job["stage"] != "words")["stage"] == "survey"
    assert len(orders(redis_server)) == 2

    assert [admin.delete(f"/mine/{job}").json()["status"] for job in (waiting, running)] == ["cancelled"] * 2
    assert not orders(redis_server)
    done = admin.wait(admin.submit(samples=8, check_samples=8, activate=False))
    assert done["status"] == "succeeded"
    assert [(job["status"], job["attempts"]) for job in admin.get("/mine").json()["jobs"][1:3]] == [
        ("cancelled", 0),
        ("cancelled", 1),
    ]
    assert admin.delete(f"/mine/{done['id']}").status_code == 409


def test_photos_are_scaled_down_and_unreadable_ones_are_named(admin, photos, redis_server):
    large = io.BytesIO()
    Image.new("RGB", (3000, 2000), "red").save(large, "JPEG", comment="private")
    job = admin.mine([large.getvalue(), b"not a photo", *photos[:10]], **ENDLESS).json()

    assert job["photos"] == 11
    assert [reason[:8] for reason in job["skipped"]] == ["Image 2:"]
    stored = redis_server.client.lindex(orders(redis_server)[0], 1)
    assert Image.open(io.BytesIO(stored)).size == (128, 85)
    assert b"private" not in stored


def test_photos_too_small_to_scale_are_accepted_in_every_format(admin):
    files = [encoded(picture(), kind) for kind in ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")]

    assert admin.mine(2 * files, **ENDLESS).json()["photos"] == 14


def test_a_failed_job_has_a_readable_error_and_shows_in_the_metrics(admin, photos, redis_server):
    job = admin.wait(admin.submit(photos, vocabulary=["ox", "x " * 40]))

    assert job["status"] == "failed"
    assert "tokens long" in job["error"] and "Traceback" not in job["error"]
    assert not orders(redis_server)
    eventually(lambda: 'textblind_mining_jobs{status="failed"} 1.0' in admin.get("/metrics").text)


@pytest.mark.parametrize(
    ("fields", "named"),
    [({"samples": 1}, "samples"), ({"path": "/etc"}, "path"), ({"images": ["/etc"] * 10}, "at least 10 photos")],
)
def test_a_bad_job_is_refused_at_once(admin, fields, named):
    response = admin.post("/mine", json=fields)

    assert response.status_code == 422
    assert named in response.json()["error"]["message"]


def test_a_job_needs_no_body(admin):
    assert admin.post("/mine").json()["parameters"]["samples"] == 256


@pytest.mark.parametrize(
    "request_line", ["GET /mine/x", "DELETE /mine/x", "GET /circuits/x", "POST /circuits/x/activate"]
)
def test_unknown_ids_are_not_found(admin, request_line):
    assert admin.request(*request_line.split()).json()["error"]["code"] == "not_found"


def test_a_circuit_that_failed_its_self_check_cannot_be_activated(admin, redis_server, reader_circuit):
    fields = reader_circuit.model_dump()
    fields["self_check"]["defenses"][reader_circuit.default_defense]["word_wins"] = 1
    CircuitStore(redis_server.client, reader_circuit.fingerprint).add(failed := Circuit(**fields))

    assert "self-check" in admin.post(f"/circuits/{failed.id}/activate").json()["error"]["message"]
    assert admin.circuit == reader_circuit.id


def test_jobs_are_stored_as_json_without_a_time_limit(admin, redis_server):
    data, timeout = redis_server.client.hmget(f"rq:job:{admin.submit(**ENDLESS)}", "data", "timeout")

    assert json.loads(zlib.decompress(data))[0] == "textblind.jobs.worker.perform"
    assert timeout == b"-1"


def test_the_worker_is_counted_and_healthy_even_after_its_record_expired_in_an_outage(admin, redis_server):
    eventually(lambda: admin.get("/mine").json()["workers"] == 1)
    redis_server.client.delete(*redis_server.client.keys("rq:worker*"))
    eventually(lambda: admin.get("/mine").json()["workers"] == 1, seconds=15)

    assert cluster.worker_is_healthy(redis_server.url)


@pytest.mark.parametrize("damage", ["{", None], ids=["damaged", "missing"])
def test_bad_records_hide_no_others_and_lose_no_finished_circuit(admin, photos, redis_server, reader_circuit, damage):
    redis, name = redis_server.client, f"textblind:{reader_circuit.fingerprint}:{{}}".format
    if damage:
        redis.hset(name("circuits"), "bad", damage)
        redis.set(name("job:bad"), damage)
    for index in "stored", "jobs:failed":
        redis.zadd(name(index), {"bad": 1})
    redis.set(name("active"), "bad")

    response = admin.post(
        "/mine",
        data={"samples": 16, "check_samples": 8, "vocabulary": ["ox", "i"]},
        files=[("images", ("my.jpg", each)) for each in (b"words", *photos)],
    )
    job = admin.wait(response.json()["id"])
    assert job["status"] == "succeeded" and job["skipped"][0].endswith("Its name is 'my.jpg'.")
    assert {job["circuit"], reader_circuit.id} <= {each["id"] for each in admin.get("/circuits").json()["circuits"]}
    assert job in admin.get("/mine").json()["jobs"]


def test_a_job_whose_worker_is_silent_is_not_shown_as_running(admin, redis_server):
    job_id = admin.wait(admin.submit(**ENDLESS), until=lambda job: job["status"] == "running")["id"]

    def shown_after_silence():
        redis_server.client.hset(f"rq:job:{job_id}", "last_heartbeat", "2020-01-01T00:00:00.000000Z")
        job = admin.get("/mine").json()["jobs"][0]
        return job["status"] == "queued" and job["reason"]

    assert "stopped answering" in eventually(shown_after_silence)
