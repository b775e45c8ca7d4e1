"""The server's process: listen, load, serve, and finish what was accepted."""

import logging
import os
import signal
from concurrent.futures import Future
from ipaddress import ip_address
from typing import NoReturn

import uvicorn

from textblind.errors import TextblindError
from textblind.server.app import create_app
from textblind.server.engine.engine import Engine
from textblind.server.engine.runner import ModelRunner
from textblind.server.front_ends import pool
from textblind.server.http.listening import STOP_SIGNALS, allow_many_connections, config, listen
from textblind.server.metrics import Metrics
from textblind.server.services import Services
from textblind.settings import Settings
from textblind.support import logs, process

log = logging.getLogger(__name__)


def run(settings: Settings, host: str, port: int) -> NoReturn:
    logs.configure(settings.log_level)
    allow_many_connections()
    front_ends, metrics = pool.size(settings), Metrics()
    listeners, services = listen(host, port, front_ends or 1), Services(settings, metrics)
    url = f"http://{f'[{host}]' if ':' in host else host}:{listeners[0].getsockname()[1]}"
    engine = Engine(ModelRunner(settings, metrics, services.policies), front_ends)
    app = create_app(engine, services, on_loopback=ip_address(listeners[0].getsockname()[0]).is_loopback)
    server = pool.FrontEndPool(engine, app, listeners) if front_ends else uvicorn.Server(config(app, settings))
    process.return_free_memory_regularly()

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
    loading = engine.local_runner.start(services.load)
    loading.add_done_callback(on_loaded)
    server.run() if isinstance(server, pool.FrontEndPool) else server.run(listeners)
    services.close()
    # Not sys.exit: tearing the interpreter down under a thread that is loading or compiling can abort or hang.
    os._exit(int(loading.done() and loading.exception() is not None))
