"""A real Ray cluster on loopback, for benchmarks and tests. It runs in a child process, which is this script."""

import json
import secrets
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from huggingface_hub.constants import HF_HOME
from tenacity import retry, retry_if_result, stop_after_delay, wait_fixed

import servers

ENVIRONMENT = {  # for every process that uses the cluster
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps Ray to loopback, on any system
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}

wait_for = retry(retry=retry_if_result(lambda done: not done), stop=stop_after_delay(400), wait=wait_fixed(0.05))(
    lambda condition: condition()
)


def kill(root: psutil.Process) -> None:
    """Kill `root` and all that it started."""
    with suppress(psutil.NoSuchProcess):
        for each in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()


@contextmanager
def cluster(*cores: int) -> Iterator[tuple[str, list[psutil.Process]]]:
    """Yield the address, and the main process of a node for each number of `cores`. The first is the head."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        # Without this file a head asks the clouds' metadata services where it runs, even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = ENVIRONMENT | {"HOME": home, "HF_HOME": HF_HOME, "RAY_TMPDIR": home}
        ready = Path(home, "ready")
        with servers.running([sys.executable, __file__, ready, *cores], 0, None, environment) as server:
            root = psutil.Process(server.process.pid)
            try:
                wait_for(lambda: ready.exists() or server.process.poll() is not None)
                assert ready.exists(), server.log.read_text()
                address, nodes = json.loads(ready.read_text())
                yield address, [*map(psutil.Process, nodes)]
            finally:
                kill(root)


def main(ready: str, *cores: str) -> None:
    from ray.cluster_utils import Cluster

    from textblind.support.files import write_atomically

    running = Cluster()
    nodes = [running.add_node(num_cpus=int(each), include_dashboard=False) for each in cores]
    raylets = [node.all_processes["raylet"][0].process.pid for node in nodes]
    write_atomically(Path(ready), json.dumps([running.address, raylets]))
    signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])
