"""The server's sockets, and how HTTP is spoken on them."""

import resource
import signal
import socket
from contextlib import suppress

import uvicorn
from starlette.types import ASGIApp

from textblind.errors import InvalidInput
from textblind.server.http.connections import MOST_CONNECTIONS, BoundedProtocol
from textblind.settings import Settings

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


def allow_many_connections() -> None:
    """Raise the limit on open files, which is often 1,024, so that it is not reached before `MOST_CONNECTIONS`."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2 * MOST_CONNECTIONS)), hard))


def config(app: ASGIApp, settings: Settings) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http=BoundedProtocol,
        ws="none",
        log_config=None,
        access_log=False,
        forwarded_allow_ips=list(settings.trusted_proxies),
        timeout_keep_alive=KEEP_ALIVE,
        timeout_graceful_shutdown=settings.shutdown_grace,
    )
