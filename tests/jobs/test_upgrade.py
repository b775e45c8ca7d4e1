"""Data folders that the first release wrote, by running that release from the project's history."""

import io
import subprocess
import tarfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import servers
from cluster import TOKEN, Admin, eventually, worker
from inputs.pictures import png
from textblind import Classifier, Settings
from textblind.defended import circuit_files
from textblind.defense.circuit import Circuit

RELEASE, ITS_CIRCUIT = "5756547", "43a56ad9f063"
QUICK = {"samples": 8, "check_samples": 8, "activate": False}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The environment in which Python runs it."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip(f"The project's history lacks commit {RELEASE}")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(folder, filter="data")
    return {"PYTHONPATH": str(folder / "app")}


@pytest.fixture
def serve(tmp_path):
    @contextmanager
    def start(env=None, **settings):
        settings = {"data_dir": tmp_path, "admin_token": TOKEN, "compile": False, "precision": "fp32"} | settings
        with pytest.MonkeyPatch.context() as patch:
            for name, value in (env or {}).items():
                patch.setenv(name, value)
            with servers.textblind(**settings) as server, Admin(server, ["cat", "goose"]) as admin:
                eventually(lambda: admin.circuit in admin.get("/circuits").text.partition("circuits")[2])
                yield admin

    return start


@pytest.fixture
def unshipped(small):
    return {"model": small["model"], "allow_failed_circuit": True}


def embed(admin, image, **fields):
    answer = admin.post("/embed", files={"images": image}, data=fields).raise_for_status().json()
    return answer["circuit"], answer["defense"], np.array(answer["embeddings"])


def same(first, second):
    return first[:2] == second[:2] and np.allclose(first[2], second[2], rtol=0, atol=1e-5)


def test_the_shipped_circuits_of_format_1_keep_their_ids():
    circuits = map(Circuit.load, circuit_files.SHIPPED.glob("*.json"))
    assert {circuit.id for circuit in circuits if circuit.format == 1} == {ITS_CIRCUIT, "a232c850f16a"}


def test_the_old_shipped_circuit_gives_way_but_can_be_pinned_also_on_a_fresh_server(
    serve, release, goose_cat, tmp_path
):
    with serve(release) as old:
        before = embed(old, goose_cat.read_bytes())
    assert before[:2] == (ITS_CIRCUIT, "redirect")
    for data_dir in tmp_path, tmp_path / "fresh":
        with serve(data_dir=data_dir) as new:
            assert new.get("/readyz").json()["defense"] == "selective"
            assert same(embed(new, goose_cat.read_bytes(), circuit=ITS_CIRCUIT), before)


def test_a_first_starts_circuit_gives_way_once_and_can_be_pinned_and_brought_back(serve, release, unshipped, tmp_path):
    with serve(release, **unshipped) as old:
        before = embed(old, png())
    with serve(**unshipped) as new:
        eventually(lambda: len(new.get("/circuits").json()["circuits"]) == 2)
        assert new.get(f"/circuits/{new.circuit}").json()["format"] == 2
        assert same(embed(new, png(), circuit=before[0]), before)
        new.post(f"/circuits/{before[0]}/activate").raise_for_status()
    with serve(**unshipped) as restarted:
        assert restarted.circuit == before[0]
    assert Classifier(settings=Settings(**unshipped, data_dir=tmp_path)).shield.id == before[0]


def test_a_job_that_was_left_queued_still_runs(serve, release, unshipped, redis_server, tmp_path):
    with serve(release, **unshipped, redis_url=redis_server.url) as old:
        job_id = old.submit(**QUICK)
    with (
        worker(redis_server.url, unshipped["model"], tmp_path / "worker"),
        serve(**unshipped, redis_url=redis_server.url) as new,
    ):
        assert new.wait(job_id)["status"] == "succeeded"


def test_a_circuit_that_an_admin_activated_stays(serve, release, unshipped, tmp_path):
    with serve(release, **unshipped) as old:
        chosen = old.wait(old.submit(**QUICK), seconds=400)["circuit"]
        old.post(f"/circuits/{chosen}/activate").raise_for_status()
        before = embed(old, png())
    assert Classifier(settings=Settings(**unshipped, data_dir=tmp_path)).shield.id == chosen
    with serve(**unshipped) as new:
        assert same(embed(new, png()), before)
        assert (
            "before the defense selective"
            in new.post("/embed", files={"images": png()}, data={"defense": "selective"}).text
        )
