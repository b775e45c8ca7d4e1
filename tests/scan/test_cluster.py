"""On a real Ray cluster of two nodes on loopback."""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import ray_cluster
import servers
from inputs.pictures import png
from ray_cluster import kill, wait_for
from scan.outputs import ASK, nearly, read


def workers_on(node):
    found = []
    for each in node.children(recursive=True):
        with suppress(psutil.Error):
            found += [each] if "MapWorker" in "".join(each.cmdline()) else []
    return found


@pytest.fixture
def cluster(monkeypatch):
    for name, value in ray_cluster.ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    with ray_cluster.cluster(1, 1) as running:
        yield running


def test_a_cluster_that_loses_a_node_gives_the_rows_that_one_machine_gives(textblind, save, cluster):
    address, (head, other) = cluster
    for number in range(1_500):
        save(f"photos/{number:04}.png", png(number % 50) if number % 500 else b"")
    save("list.txt", b"gone.png")
    arguments = ["scan", "photos", "--files-from", "list.txt", *ASK, "--json", "--output"]
    textblind(*arguments, "alone.jsonl")
    textblind("scan", "photos/0001.png", *ASK, "--output", "out.jsonl")
    command = [sys.executable, "-m", "textblind", *arguments, "out.jsonl", "--ray", address]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        try:
            wait_for(lambda: child.poll() is not None or (workers_on(other) and workers_on(head)))
            [surviving] = workers_on(head)
            with suppress(psutil.Error):
                surviving.suspend()  # so that the node which is killed is the one at work
            wait_for(lambda: child.poll() is not None or Path("out.jsonl").read_bytes().count(b"\n") > 1)
            kill(other)
            done = Path("out.jsonl").read_bytes().count(b"\n")
            surviving.resume()
            summary = json.loads(child.communicate(timeout=400)[0])
        finally:
            child.kill()
    assert child.returncode == 0 and done < 1_000 and (summary["added"], summary["postponed"]) == (1_500, 0)
    assert sorted(read("out.jsonl"), key=lambda row: row["file"]) == nearly(read("alone.jsonl"))


def test_an_address_with_no_cluster_is_explained_at_once(textblind, save):
    save("a.png", png())
    outcome = textblind("scan", "a.png", *ASK, "--output", "out.csv", "--ray", f"127.0.0.1:{servers.free_port()}")
    assert outcome.status == 1 and "There is no Ray cluster" in outcome.err
