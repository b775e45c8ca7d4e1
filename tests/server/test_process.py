"""What only a process of its own can show: starting, compiling, logging and ending."""

import time

import httpx
import pytest

import servers
from inputs.pictures import png
from server.harness import PATIENCE, Client, assert_same_answer, json_body, reply, until
from textblind.defense.circuit import Circuit

BREAKS_AFTER_WARM_UP = """
import torch
from textblind import Classifier
from textblind import cli

def fail(images):
    raise torch.AcceleratorError("device-side assert triggered")

warm_up = Classifier.warm_up
Classifier.warm_up = lambda self: (warm_up(self), setattr(self.model, "inputs", fail))
cli.main()
"""


def test_answers_are_right_before_during_and_after_compilation(small):
    settings = small | {"compile": True, "precision": "fp32"}
    with servers.textblind(**settings) as server, Client(server.url) as api:
        images = [png(seed) for seed in range(3)]
        expected = [api.classify(image).json() for image in images]
        assert not api.get("/readyz").json()["compiled"]
        compiled = False
        while not compiled:
            assert "Running uncompiled" not in server.log.read_text()
            compiled = api.get("/readyz").json()["compiled"]
            for result, answer in zip(api.batch(images).json()["results"], expected, strict=True):
                assert_same_answer(result, answer)
            time.sleep(0.2)  # leaves the compiler some of the machine


def test_a_machine_with_no_compiler_still_serves(small, monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", str(tmp_path / "no-compiler"))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    with servers.textblind(**small | {"compile": True, "device": "cpu"}) as server, Client(server.url) as api:
        expected = api.classify().json()
        until(lambda: "Running uncompiled" in server.log.read_text())
        assert api.classify().json() == expected
        assert not api.get("/readyz").json()["compiled"]


@pytest.fixture(scope="module")
def server(small):
    with servers.textblind(**small, log_level="debug") as server:
        yield server


def test_metrics_show_the_active_circuit_and_its_self_check(server, small):
    with Client(server.url) as api:
        ready, circuit = api.get("/readyz").json(), Circuit.load(small["circuit"])
        assert api.metric("circuit_info", model=small["model"], circuit=circuit.id, device=ready["device"]) == 1
        figures = {(s.labels["defense"], s.labels["figure"]): s.value for s in api.samples() if "self_check" in s.name}
        assert figures["redirect", "recovery"] == circuit.self_check.defenses["redirect"].recovery


def test_a_bearer_token_is_ignored_and_never_logged(server):
    with Client(server.url) as api:
        expected = api.classify().json()
        api.headers["Authorization"] = "Bearer hf_private"
        assert api.classify().json() == expected
        assert "hf_private" not in api.get("/nowhere?token=hf_private").text
        until(lambda: '"status": 404' in server.log.read_text())
        assert "hf_private" not in server.log.read_text()


@pytest.mark.parametrize("front_ends", [0, 2])
def test_sigterm_finishes_what_was_accepted_and_exits_with_0(small, front_ends):
    with servers.textblind(**small, front_ends=front_ends) as server, Client(server.url) as api:
        body, expected = json_body(), api.classify().json()
        uploading = api.begin(body[:100], len(body))
        working = api.begin(json_body(labels=[f"item {number}" for number in range(3_000)]))
        until(lambda: api.metric("queue_depth") == 1)
        server.process.terminate()
        until(lambda: not servers.answers(f"{server.url}/healthz"))
        uploading.send(body[100:])
        assert reply(uploading).json() == expected
        assert len(reply(working).json()["predictions"]) == 3_000
        assert server.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("front_ends", [0, 2])
def test_a_fatal_device_error_ends_the_process(small, front_ends):
    with (
        servers.textblind(program=["-c", BREAKS_AFTER_WARM_UP], front_ends=front_ends, **small) as server,
        Client(server.url) as api,
    ):
        with pytest.raises(httpx.TransportError):
            api.classify()
        assert server.process.wait(PATIENCE) == 70
        assert "The device has failed" in server.log.read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_queue": "many"}, "max_queue"),
        ({"defense": "none", "allowed_defenses": "redirect"}, "TEXTBLIND_ALLOWED_DEFENSES"),
        ({"model": "./no-such-model"}, "no-such-model does not exist"),
        ({"model": "./no-such-model", "front_ends": 2}, "no-such-model does not exist"),
    ],
)
def test_a_bad_setting_ends_the_start_with_a_message(settings, message):
    with servers.textblind(ready=None, **settings) as server:
        assert server.process.wait(PATIENCE) == 1
        assert message in server.log.read_text()
        assert "Traceback" not in server.log.read_text()
