"""Several processes must behave as one server."""

import json
import signal
import socket
from contextlib import ExitStack

import numpy as np
import psutil
import pytest
import torch

import servers
from cluster import TOKEN, Admin, have_ended
from inputs.pictures import png
from server.harness import LABELS, PATIENCE, Client, assert_same_answer, b64, json_body, refusal, reply, until
from textblind import Classifier, Settings
from textblind.errors import InvalidInput
from textblind.server.front_ends import pool
from textblind.server.http.listening import listen


def slow_question(word):
    return {"labels": [f"{word} {n}" for n in range(5_000)], "templates": [f"{n} {{}}" for n in range(20)]}


@pytest.fixture(scope="module")
def server(small):
    settings = {"front_ends": 2, "precision": "fp32", "max_queue": 81, "max_images": 81, "admin_token": TOKEN}
    with servers.textblind(**small, **settings) as server:
        yield server


@pytest.fixture
def apis(server):
    """A client of each front end."""
    with ExitStack() as stack:
        clients = {}
        while len(clients) < 2:
            client = stack.enter_context(Client(server.url))
            address = client.get("/healthz").extensions["network_stream"].get_extra_info("client_addr")
            [holder] = [each for each in server.front_ends if address in [c.raddr for c in each.net_connections()]]
            clients[holder.pid] = client
        yield list(clients.values())


@pytest.mark.parametrize("options", [{}, {"defense": "ablate", "explain": True}, {"pixel_check": True}])
def test_each_front_end_answers_as_python_does(apis, small, options):
    classifier = Classifier(settings=Settings(**small, precision="fp32"))
    expected = classifier.classify(png(), LABELS, **options).model_dump(mode="json")
    for api in apis:
        assert api.classify(**options).json() == expected
        assert np.allclose(
            api.post("/embed", files={"images": png()}).json()["embeddings"], classifier.embed_images([png()])
        )


def test_callers_on_all_front_ends_get_their_own_answers(apis, background):
    expected = [apis[0].classify(png(seed)).json() for seed in range(8)]
    orders = [np.random.default_rng(seed).permutation(8) for seed in range(8)]
    batches = [background(apis[n % 2].batch, [b"", *map(png, order)]) for n, order in enumerate(orders)]
    for order, batch in zip(orders, batches, strict=True):
        broken, *results = batch.result().json()["results"]
        assert broken["error"]["code"] == "broken_image"
        for seed, result in zip(order, results, strict=True):
            assert_same_answer(result, expected[seed])


def test_an_upload_never_reaches_the_models_process(apis, server):
    def read():
        return np.array(
            [each.io_counters().read_chars for each in (psutil.Process(server.process.pid), *server.front_ends)]
        )

    before = read()
    assert apis[0].classify(png() + bytes(10**7)).status_code == 200
    model, *front_ends = read() - before
    assert model < 10**6 and max(front_ends) > 10**7


def test_refusals_from_the_models_process_keep_their_status_and_message(apis):
    for api in apis:
        assert "same to this model" in refusal(api.classify(labels=["C", "C++"]), 422)
        assert "no circuit" in refusal(api.post("/embed", json={"texts": ["cat"], "circuit": "absent"}), 404)
        assert "admin token" in refusal(api.get("/circuits"), 401)


def test_every_scrape_counts_the_work_of_all_processes(apis):
    def counts(api):
        return np.array(
            [
                api.metric("requests_total", route="/classify", status="200"),
                api.metric("request_duration_seconds_bucket", route="/classify", le="+Inf"),
                api.metric("images_total"),
                api.metric("batch_size_sum"),
                api.metric("label_cache_total") / 2,
            ]
        )

    before = counts(apis[0])
    for api in *apis, *apis, apis[0]:
        api.classify(labels=["owl", "fox"])
    for api in apis:
        assert (counts(api) - before == 5).all()
        series = [(sample.name, *sample.labels.items()) for sample in api.samples()]
        assert len(series) == len(set(series))


def test_a_limit_on_all_requests_spans_the_front_ends(apis):
    body = json.dumps({"images": [b64(png())] * 81, "top_k": 1, **slow_question("queued")}).encode()
    caller = apis[0].begin(body, path="/classify/batch")
    until(lambda: apis[0].metric("queue_depth") == 81)
    assert [api.classify().status_code for api in apis] == [429, 429]
    caller.close()
    until(lambda: apis[0].metric("queue_depth") == 0)
    assert [api.classify().status_code for api in apis] == [200, 200]


def test_a_caller_who_leaves_stops_the_work_in_the_models_process(apis):
    api = apis[0]
    before = api.metric("label_cache_total", result="miss")
    caller = api.begin(json_body(**slow_question("left")))
    until(lambda: api.metric("label_cache_total", result="miss") > before)
    caller.close()
    until(lambda: api.metric("requests_total", route="/classify", status="499") == 1 and api.metric("queue_depth") == 0)
    api.classify(labels=["after", "leaving"])  # its step comes after the last of the other's
    stopped_at = api.metric("label_cache_total", result="miss")
    api.classify(labels=["later", "still"])
    assert api.metric("label_cache_total", result="miss") == stopped_at + 2 < before + 5_000


def test_an_upload_reaches_the_admin_routes_and_the_playground_is_served(server):
    with Admin(server, LABELS) as admin:
        job = admin.mine([png(seed) for seed in range(12)], samples=100_000, activate=False).json()
        assert admin.delete(f"/mine/{job['id']}").json()["status"] == "cancelled"
        assert "<html" in admin.get("/").text


def test_another_server_cannot_join_the_port(server):
    with pytest.raises(InvalidInput, match="Cannot listen"):
        listen("127.0.0.1", int(server.url.rpartition(":")[2]), 2)


def test_one_ctrl_c_finishes_what_was_accepted(small):
    with servers.textblind(**small, front_ends=2) as server, Client(server.url) as api:
        body = json_body()
        upload = api.begin(body[:100], len(body))
        api.classify()
        for process in server.process, *server.front_ends:  # as a terminal does
            process.send_signal(signal.SIGINT)
        until(lambda: not servers.answers(f"{server.url}/healthz"))
        upload.send(body[100:])
        assert reply(upload).status_code == 200
        assert server.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("victim", [0, 1], ids=["the model's process", "a front end"])
def test_no_process_outlives_a_crash_of_another(small, victim):
    with servers.textblind(**small, front_ends=2) as server:
        processes = [psutil.Process(server.process.pid), *server.front_ends]
        processes[victim].kill()
        assert server.process.wait(PATIENCE) != 0
        until(lambda: have_ended(processes))


@pytest.mark.parametrize(
    ("device", "cores", "asked", "expected"),
    [("cpu", 64, None, 0), ("cuda", 2, None, 0), ("cuda", 8, None, 6), ("cuda", 96, None, 14), ("cuda", 8, 0, 0)],
)
def test_only_a_gpu_gets_front_ends_unasked(monkeypatch, device, cores, asked, expected):
    monkeypatch.setattr(pool, "find_device", torch.device)
    monkeypatch.setattr(pool, "cores", lambda: cores)
    assert pool.size(Settings(device=device, front_ends=asked)) == expected


def test_a_stopped_front_end_is_noticed_and_scrapes_still_answer(small):
    with servers.textblind(**small, front_ends=2) as server:
        (stopped := server.front_ends[0]).suspend()
        try:
            for _ in range(8):  # new connections, of which some go to the stopped one's socket
                with Client(server.url) as api:
                    assert api.get("/metrics").is_success
            until(lambda: f"process id {stopped.pid} does not answer" in server.log.read_text())
        finally:
            stopped.resume()
        with Client(server.url) as api:
            assert api.classify().is_success


@pytest.mark.parametrize("front_ends", [0, 2])
def test_the_server_ends_within_its_grace_though_an_answer_is_not_read(small, front_ends):
    with servers.textblind(**small, front_ends=front_ends, shutdown_grace=2) as server, Client(server.url) as api:
        address = api.base_url.host, api.base_url.port
        with socket.create_connection(address) as caller:
            caller.sendall(50 * b"GET /playground/swagger-ui-bundle.js HTTP/1.1\r\nHost: localhost\r\n\r\n")
            caller.recv(1)
            upload = api.begin(b"{", 1_000)
            server.process.terminate()
            assert server.process.wait(25) == 0  # before either would time out by itself
            upload.close()
