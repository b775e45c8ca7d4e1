"""Runs the model's part of a scan on a Ray cluster. Ray Data deals out the work, and repeats a lost node's."""

import logging
import os
import socket
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any
from urllib.parse import urlsplit

import pyarrow as pa
import ray
from more_itertools import chunked

from textblind.classify.classifier import Classifier
from textblind.errors import InvalidInput, Unavailable, UnreadableFile
from textblind.inputs.images import share_limit_with_pillow
from textblind.scan.features import compile_if_worthwhile, features_of
from textblind.scan.provenance import Provenance
from textblind.scan.scan import Cluster
from textblind.settings import Settings
from textblind.support import process

# At most. On a CPU, more threads would wait for each other. A GPU needs many to decode for it.
CORES_A_WORKER = {"CPU": 4, "GPU": 12}
SMALLEST_BLOCK = {"CPU": 64, "GPU": 2_048}  # files that a worker gets at once: a few seconds' work
MOST_BLOCKS = 20_000
PRIVATE_SETTINGS = {"redis_url", "admin_token", "api_key", "api_keys", "circuit", "vlm_circuit"}


class Worker:
    """Loads the model once, and then turns each block of names into features."""

    def __init__(
        self, settings: dict[str, object], circuit: list[Any], made: Provenance, cores: int, files: int
    ) -> None:
        os.environ["LOKY_MAX_CPU_COUNT"] = str(cores)  # joblib's limit on the cores that it counts
        process.configure()
        chosen = Settings.read(**settings)
        share_limit_with_pillow(chosen)
        self._classifier, self._made = Classifier(settings=chosen, circuit=ray.get(circuit)[0]), made
        compile_if_worthwhile(self._classifier, files)

    def __call__(self, block: pa.Table) -> pa.Table:
        # A file may be missing only on this node, so the machine that runs the command has the last word on it.
        tables = features_of(block["file"].to_pylist(), self._classifier, self._made, passing=(UnreadableFile,))
        return pa.concat_tables(tables)


@contextmanager
def connected(address: str) -> Iterator[Cluster]:
    """Yield the cluster at `address`, which is `HOST:PORT` or `auto`. Raises `TextblindError`."""
    try:
        if address != "auto":
            _check_answers(address)
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RuntimeError, ValueError) as error:
        raise Unavailable(f"There is no Ray cluster to use at {address}: {error}") from None
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    try:
        with redirect_stdout(sys.stderr):  # where Ray reports a lost node
            yield _features
    finally:
        ray.shutdown()


def _features(names: Iterable[str], count: int, classifier: Classifier, made: Provenance) -> Iterator[pa.Table]:
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    unit = "GPU" if classifier.settings.device.lower() != "cpu" and any("GPU" in node for node in nodes) else "CPU"
    shares = [node.get("CPU", 0) / (node[unit] if unit == "GPU" else 1) for node in nodes if node.get(unit)]
    cores = max(1, int(min([CORES_A_WORKER[unit], *shares])))
    workers = max(1, sum(int(node.get("GPU", 0) if unit == "GPU" else node.get("CPU", 0) // cores) for node in nodes))
    size = max(SMALLEST_BLOCK[unit], count // MOST_BLOCKS)
    blocks: list[Any] = [ray.put(pa.table({"file": chunk})) for chunk in chunked(names, size)]
    settings = classifier.settings.model_dump(exclude_unset=True, exclude=PRIVATE_SETTINGS)
    settings |= {"device": "cuda" if unit == "GPU" else "cpu"}
    circuit = [ray.put(classifier.shield.circuit)]  # in a list it stays a reference, which outlasts a worker's restart
    features = ray.data.from_arrow_refs(blocks).map_batches(
        Worker,
        fn_constructor_args=(settings, circuit, made, cores, count // workers),
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=min(workers, len(blocks)), max_size=len(blocks)),
        num_cpus=cores,
        num_gpus=int(unit == "GPU"),
    )
    try:
        yield from features.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
    except ray.exceptions.RayError as error:
        raise Unavailable(f"The cluster failed: {str(error).strip().splitlines()[-1]}") from None


def _check_answers(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    if "://" in address or not (parts := urlsplit(f"//{address}")).port:
        raise InvalidInput("--ray takes the head node's HOST:PORT, or auto. Run the scan on one of the nodes.")
    socket.create_connection((parts.hostname, parts.port), timeout=10).close()
