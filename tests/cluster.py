"""A real Redis, workers and replicas on loopback, with an admin's view of them."""

import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import httpx
import psutil
import redis

import servers
from textblind.jobs.private import server_program

TOKEN = "test-admin-token"
GOOD_SEED = 100  # `reader_circuit`'s. With most others, 60 photos are too few to show that a circuit is as good
PASSWORD = "test-redis-password"


def eventually(probe, seconds=60):
    """The first truthy result of `probe`."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.05)
    return result


def have_ended(processes):
    return not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in processes)


class RedisServer:
    def __init__(self, folder):
        self._folder, self._port = folder, servers.free_port()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self._port}"
        self.client = redis.Redis.from_url(self.url)

    def start(self):
        options = f"--bind 127.0.0.1 --port {self._port} --requirepass {PASSWORD} --appendonly yes --appendfsync always"
        self.process = subprocess.Popen(
            [server_program(), *options.split()], cwd=self._folder, stdout=subprocess.DEVNULL
        )
        eventually(self._answers)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        try:
            return self.client.ping()
        except redis.RedisError:
            return False


@contextmanager
def worker(redis_url, model, data_dir):
    """It shares nothing with the replicas but Redis."""
    env = {"TEXTBLIND_REDIS_URL": redis_url, "TEXTBLIND_DATA_DIR": str(data_dir), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "textblind", "worker", "--model", model]
    with servers.running(command, port=0, ready=None, env=env) as started:
        yield started.process


def worker_is_healthy(redis_url):
    command = [sys.executable, "-m", "textblind", "worker", "--check"]
    return subprocess.run(command, env=os.environ | {"TEXTBLIND_REDIS_URL": redis_url}).returncode == 0


class Admin(httpx.Client):
    def __init__(self, server, words, token=TOKEN):
        super().__init__(base_url=server.url, headers={"Authorization": f"Bearer {token}"}, timeout=30)
        self.server, self._words = server, words

    def mine(self, photos=(), **fields):
        fields = {"samples": 64, "check_samples": 48, "vocabulary": self._words} | fields
        if photos:
            return self.post("/mine", data=fields, files=[("images", photo) for photo in photos])
        return self.post("/mine", json=fields)

    def submit(self, photos=(), **fields):
        response = self.mine(photos, **fields)
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def wait(self, job_id, until=lambda job: job["ended_at"], seconds=120):
        def probe():
            response = self.get(f"/mine/{job_id}")
            return response.status_code == 200 and until(response.json()) and response.json()

        return eventually(probe, seconds)

    @property
    def circuit(self):
        return self.get("/readyz").json()["circuit"]


@contextmanager
def traffic(urls, photo, labels):
    """Classify steadily on each server. Yields each one's answers so far; any failed request fails the test."""
    answers, faults, stop = {url: [] for url in urls}, [], threading.Event()

    def call(url):
        with httpx.Client(timeout=30) as client:
            while not stop.wait(0.05):
                try:
                    response = client.post(f"{url}/classify", files={"image": photo}, data={"labels": labels})
                    answer = response.raise_for_status().json()
                    assert answer["circuit"] == response.headers["X-Textblind-Circuit"]
                    answers[url].append(answer["circuit"])
                except Exception as fault:
                    faults.append(fault)

    threads = [threading.Thread(target=call, args=[url]) for url in urls]
    for thread in threads:
        thread.start()
    try:
        eventually(lambda: all(answers.values()))
        yield answers
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert not faults
