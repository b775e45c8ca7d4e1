"""Servers as child processes on loopback, for benchmarks and tests."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil


class Server(NamedTuple):
    url: str
    process: subprocess.Popen[bytes]
    log: Path

    @property
    def front_ends(self) -> list[psutil.Process]:
        model = psutil.Process(self.process.pid)
        return [child for child in model.children() if child.cmdline() == model.cmdline()]


def free_port() -> int:
    return free_ports(1)[0]


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def running(
    command: Sequence[object], port: int, ready: str | None, env: dict[str, str] | None = None, timeout: float = 300
) -> Iterator[Server]:
    """Run `command` until the block ends. The block starts once the path `ready` answers 200."""
    with tempfile.NamedTemporaryFile(suffix=".log") as log:
        process = subprocess.Popen(list(map(str, command)), env=os.environ | (env or {}), stdout=log, stderr=log)
        server = Server(f"http://127.0.0.1:{port}", process, Path(log.name))
        try:
            deadline = time.monotonic() + timeout
            while ready and not answers(server.url + ready):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{server.log.read_text()[-3000:]}")
                time.sleep(0.05)
            yield server
        finally:
            process.terminate()
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


@contextmanager
def textblind(
    ready: str | None = "/readyz", program: Sequence[str] = ("-m", "textblind"), **settings: object
) -> Iterator[Server]:
    """`textblind serve`, with a data folder of its own unless `data_dir` is given."""
    with tempfile.TemporaryDirectory() as data_dir:
        env = {f"TEXTBLIND_{name.upper()}": str(value) for name, value in ({"data_dir": data_dir} | settings).items()}
        port = free_port()
        with running([sys.executable, *program, "serve", "--port", port], port, ready, env) as server:
            yield server


def answers(url: str) -> bool:
    try:
        return httpx.get(url, timeout=5, verify=False).status_code == 200
    except httpx.TransportError:
        return False


def wait_until_compiled(server: Server, timeout: float = 300) -> None:
    deadline = time.monotonic() + timeout
    while not httpx.get(f"{server.url}/readyz").json()["compiled"] and time.monotonic() < deadline:
        time.sleep(1)
