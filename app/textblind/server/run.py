"""The server's process: listen, load, serve, and finish what was accepted."""

import logging
import os
import signal
import socket
from concurrent.futures import Future
from typing import NoReturn

import uvicorn

from textblind import logs
from textblind.errors import InvalidInput, TextblindError
from textblind.server.app import create_app
from textblind.server.coordinator import Coordinator
from textblind.server.engine import Engine
from textblind.settings import Settings

log = logging.getLogger(__name__)

KEEP_ALIVE = 75  # seconds; longer than proxies keep theirs, so that they never reuse a connection as it closes


def run(settings: Settings, host: str, port: int) -> NoReturn:
    logs.configure(settings.log_level)
    listener, engine = _listen(host, port), Engine(settings)
    coordinator = Coordinator(settings, engine.metrics)
    app = create_app(engine, coordinator)
    server = uvicorn.Server(
        uvicorn.Config(app, log_config=None, access_log=False, ws="none", timeout_keep_alive=KEEP_ALIVE)
    )
    url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"

    def on_loaded(loading: Future[None]) -> None:
        if error := loading.exception():
            log.critical("Cannot start: %s", error, exc_info=None if isinstance(error, TextblindError) else error)
            server.should_exit = True
        else:
            log.info("Ready at %s", url)

    log.info("Listening at %s, and loading %s", url, settings.model)
    loading = engine.start(coordinator.load)
    loading.add_done_callback(on_loaded)
    for stop in signal.SIGINT, signal.SIGTERM:
        signal.signal(stop, server.handle_exit)  # uvicorn raises the signal again once it has drained
    server.run([listener])
    coordinator.close()
    # Not sys.exit: tearing the interpreter down under a thread that is loading or compiling can abort or hang.
    os._exit(int(loading.done() and loading.exception() is not None))


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InvalidInput(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from None
