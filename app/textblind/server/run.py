"""The server's process: listen, load, serve, and finish what was accepted."""

import logging
import os
import signal
from concurrent.futures import Future
from typing import NoReturn

import uvicorn

from textblind import logs
from textblind.errors import TextblindError
from textblind.server import fleet
from textblind.server.app import create_app
from textblind.server.backend import Backend
from textblind.server.coordinator import Coordinator
from textblind.server.engine import Engine
from textblind.server.listening import STOP_SIGNALS, config, listen
from textblind.server.metrics import Metrics
from textblind.settings import Settings

log = logging.getLogger(__name__)


def run(settings: Settings, host: str, port: int) -> NoReturn:
    logs.configure(settings.log_level)
    front_ends, metrics = fleet.size(settings), Metrics()
    listeners, coordinator = listen(host, port, front_ends or 1), Coordinator(settings, metrics)
    url = f"http://{f'[{host}]' if ':' in host else host}:{listeners[0].getsockname()[1]}"
    engine = Engine(Backend(settings, metrics, coordinator), front_ends)
    app = create_app(engine)
    server = fleet.Fleet(engine, app, listeners) if front_ends else uvicorn.Server(config(app))

    def on_loaded(loading: Future[None]) -> None:
        if error := loading.exception():
            log.critical("Cannot start: %s", error, exc_info=None if isinstance(error, TextblindError) else error)
            server.handle_exit(signal.SIGTERM, None)
        else:
            log.info("Ready at %s", url)

    for stop in STOP_SIGNALS:
        signal.signal(stop, server.handle_exit)  # uvicorn raises the signal again once it has drained
    log.info(
        "Listening at %s%s, and loading %s", url, f" in {front_ends} front ends" * bool(front_ends), settings.model
    )
    loading = engine.backend.start(coordinator.load)
    loading.add_done_callback(on_loaded)
    server.run() if isinstance(server, fleet.Fleet) else server.run(listeners)
    coordinator.close()
    # Not sys.exit: tearing the interpreter down under a thread that is loading or compiling can abort or hang.
    os._exit(int(loading.done() and loading.exception() is not None))
