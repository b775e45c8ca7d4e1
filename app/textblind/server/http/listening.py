"""The server's sockets, and how HTTP is spoken on them."""

import signal
import socket

import uvicorn
from starlette.types import ASGIApp

from textblind.errors import InvalidInput

KEEP_ALIVE = 75  # seconds; longer than proxies keep theirs, so that they never reuse a connection as it closes
STOP_SIGNALS = signal.SIGINT, signal.SIGTERM


def listen(host: str, port: int, count: int) -> list[socket.socket]:
    """Return `count` sockets on one port, among which the kernel spreads connections evenly. Raises `InvalidInput`."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        first = socket.create_server((host, port), family=family)
        if count == 1:
            return [first]
        with first:  # it proves the port free: sockets that share a port would also share it with another server
            address = first.getsockname()
        return [socket.create_server(address, family=family, reuse_port=True) for _ in range(count)]
    except OSError as error:
        raise InvalidInput(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from None


def config(app: ASGIApp) -> uvicorn.Config:
    return uvicorn.Config(app, log_config=None, access_log=False, ws="none", timeout_keep_alive=KEEP_ALIVE)
