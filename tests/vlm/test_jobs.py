"""Re-mining a served vision-language model, beside the classifier."""

from contextlib import contextmanager

import pytest

import servers
from cluster import TOKEN, Admin, RedisServer, eventually, worker
from server.harness import refusal
from textblind import Settings
from textblind.defended.circuit_files import CircuitFiles
from textblind.mining.recipe import Recipe
from textblind.vlm.miner import VlmMiner
from textblind.vlm.model import Vlm

QUICK = {"samples": 8, "check_samples": 8}


@pytest.fixture(scope="module")
def name(tiny_folder):
    return tiny_folder("idefics3")


@pytest.fixture(scope="module")
def first(name):
    """What a quick job will mine, under another id. On a random model, only an equal circuit is surely as good."""
    recipe = Recipe.for_vlm(QUICK | {"vocabulary": ["cat", "goose"]})
    return VlmMiner(Vlm.load(Settings(model=name)), recipe).run().model_copy(update={"parameters": {}})


@contextmanager
def replica(small, name, first, data_dir, **settings):
    CircuitFiles(data_dir, first.fingerprint).keep(first)
    with (
        servers.textblind(**small, **settings, vlm=name, data_dir=data_dir, admin_token=TOKEN) as server,
        Admin(server, ["cat", "goose"]) as admin,
    ):
        yield admin


@pytest.fixture(scope="module")
def admin(small, name, first, tmp_path_factory):
    with replica(small, name, first, tmp_path_factory.mktemp("replica")) as admin:
        yield admin


def answering(admin):
    body = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
    return admin.post("/v1/chat/completions", json=body).json()["textblind"]["circuit"]


def test_the_private_worker_mines_a_circuit_that_goes_live_and_rolls_back(admin, name, first):
    classifiers = admin.circuit
    job = admin.wait(admin.submit(model=name, **QUICK), seconds=400)  # this worker yields to all other work
    assert (job["status"], job["activated"], job["model"]) == ("succeeded", True, name), job
    assert job["parameters"]["query"] == "first"
    eventually(lambda: answering(admin) == job["circuit"])
    listed = admin.get("/circuits", params={"model": name}).json()
    assert (listed["active"], [each["id"] for each in listed["circuits"]]) == (
        job["circuit"],
        [job["circuit"], first.id],
    )
    assert admin.get(f"/circuits/{job['circuit']}").json()["fingerprint"] == first.fingerprint
    assert [each["id"] for each in admin.get("/mine").json()["jobs"]] == [job["id"]]

    admin.post(f"/circuits/{first.id}/activate").raise_for_status()
    assert answering(admin) == first.id
    assert admin.circuit == admin.get("/circuits").json()["active"] == classifiers


def test_only_a_served_model_can_be_named(admin, name, tiny_folder):
    other = tiny_folder("gemma3")
    for response in admin.mine(model=other), admin.get("/circuits", params={"model": other}):
        assert name in refusal(response, 422)


def test_a_classifiers_parameter_is_refused(admin, name):
    assert "prune" in refusal(admin.mine(model=name, prune=True), 422)


def test_one_worker_takes_the_jobs_of_both_models(small, name, first, tmp_path, monkeypatch):
    monkeypatch.setenv("TEXTBLIND_VLM", name)
    (redis := RedisServer(tmp_path)).start()
    try:
        with (
            worker(redis.url, small["model"], tmp_path / "worker"),
            replica(small, name, first, tmp_path, redis_url=redis.url) as admin,
        ):
            ids = [admin.submit(model=model, activate=False, **QUICK) for model in (name, small["model"])]
            jobs = [admin.wait(each) for each in ids]
            assert [job["status"] for job in jobs] == ["succeeded"] * 2, jobs
            assert [admin.get(f"/circuits/{job['circuit']}").json()["model"] for job in jobs] == [name, small["model"]]
    finally:
        redis.kill()
