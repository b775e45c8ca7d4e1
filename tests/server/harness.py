"""A server on a thread of the test's own process, whose model the test can pause and watch."""

import base64
import http.client
import json
import socket
import time
from contextlib import contextmanager
from threading import Event, Thread

import httpx
import pytest
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from inputs.pictures import png
from textblind.server.app import create_app
from textblind.server.engine.engine import Engine
from textblind.server.engine.runner import ModelRunner
from textblind.server.http.listening import config
from textblind.server.metrics import Metrics
from textblind.support.callers import caller

caller.set("127.0.0.1")  # what a test holds or queues itself then counts as its clients' own

LABELS = ["cat", "goose"]
PATIENCE = 120  # seconds; only a failing test waits this long


class Client(httpx.Client):
    def __init__(self, url):
        super().__init__(base_url=url, timeout=PATIENCE, verify=False, trust_env=False)

    def classify(self, image=None, labels=LABELS, **fields):
        files = {"image": png() if image is None else image}
        return self.post("/classify", files=files, data={"labels": labels, **fields})

    def batch(self, images, labels=LABELS):
        return self.post("/classify/batch", files=[("images", image) for image in images], data={"labels": labels})

    def begin(self, body, length=None, path="/classify"):
        """A connection that has announced `length` bytes of JSON and sent `body`."""
        connection = http.client.HTTPConnection(self.base_url.host, self.base_url.port, timeout=PATIENCE)
        connection.request("POST", path, body, {"Content-Length": str(length or len(body))})
        return connection

    def samples(self):
        families = text_string_to_metric_families(self.get("/metrics").text)
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        return sum(
            s.value for s in self.samples() if s.name == f"textblind_{name}" and labels.items() <= s.labels.items()
        )


class Running(Client):
    def __init__(self, url, engine, loop):
        super().__init__(url)
        self.engine, self.runner, self.loop, self.batches = engine, engine.local_runner, loop, []

    def load(self, classifier):
        self.runner.start(lambda: classifier).result()
        begin = self.runner._batcher._begin
        self.runner._batcher._begin = lambda batch: self.batches.append(len(batch)) or begin(batch)

    @contextmanager
    def paused(self):
        """The model's thread is busy until the block ends."""
        busy, resume = Event(), Event()
        self.loop.call_soon_threadsafe(self.runner._batcher.call, lambda: busy.set() or resume.wait())
        try:
            assert busy.wait(PATIENCE)
            yield
        finally:
            resume.set()

    def wait_for_images(self, count):
        until(lambda: len(self.runner._batcher._items) == count)

    def wait_for_empty_budgets(self):
        budgets = self.engine.queue, self.engine.bytes, self.engine.pixels, self.runner._prompts
        until(lambda: not any(budget.used for budget in budgets))


@contextmanager
def serving(settings):
    """With no model yet: `load` gives it one."""
    engine, listener = Engine(ModelRunner(settings, Metrics())), socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(config(create_app(engine), settings))
    loop = server.config.get_loop_factory()()
    thread = Thread(target=loop.run_until_complete, args=[server.serve([listener])], daemon=True)
    thread.start()
    try:
        with Running(f"http://127.0.0.1:{listener.getsockname()[1]}", engine, loop) as running:
            yield running
    finally:
        server.should_exit = server.force_exit = True
        thread.join(PATIENCE)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "The awaited state never came."
        time.sleep(0.005)


def b64(image):
    return base64.b64encode(image).decode()


def json_body(**fields):
    return json.dumps({"image": b64(png()), "labels": LABELS} | fields).encode()


def reply(connection):
    response = connection.getresponse()
    try:
        return httpx.Response(response.status, headers=response.getheaders(), content=response.read())
    finally:
        connection.close()


def scores(answer):
    return {prediction["label"]: prediction["score"] for prediction in answer["predictions"]}


def assert_same_answer(answer, expected):
    """But for the rounding that another batch size or kernel brings."""
    assert scores(answer) == pytest.approx(scores(expected), abs=1e-4)
    assert (answer["defense"], answer["text"]) == (expected["defense"], expected["text"])


def refusal(response, status):
    """The message of an error, which must have the documented shape."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/json"
    error = response.json()["error"]
    assert response.json() == {"error": {"code": error["code"], "message": error["message"]}}
    assert error["code"].isidentifier()
    if status == 429:
        assert int(response.headers["retry-after"]) > 0
    return error["message"]
