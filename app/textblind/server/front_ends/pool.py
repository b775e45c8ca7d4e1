"""The front ends, as the model's process sees them: it forks them, answers their calls, and ends with them."""

import asyncio
import gc
import logging
import os
import signal
import socket
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace

from prometheus_client import Metric
from starlette.types import ASGIApp, Scope

from textblind.errors import Unavailable
from textblind.models.runtime.device import cores, find_device
from textblind.server.engine.engine import Engine
from textblind.server.engine.runner import Runner
from textblind.server.front_ends import front_end
from textblind.server.front_ends.rpc import RpcChannel
from textblind.server.http.listening import config
from textblind.settings import Settings

log = logging.getLogger(__name__)

MOST_BY_DEFAULT = 14
PATIENCE = 1  # seconds for a front end to answer
MOST_SILENCES = 30


def size(settings: Settings) -> int:
    """Return how many front ends to start.

    A model on the CPU needs all the cores itself, and one on a GPU needs two.
    """
    if settings.front_ends is not None:
        return settings.front_ends
    free = cores() - 2 if find_device(settings.device).type == "cuda" else 0
    return min(free, MOST_BY_DEFAULT) if free > 1 else 0


class FrontEndPool:
    """Forks the front ends, and takes the place of uvicorn's server.

    Make it before any thread starts, since a fork would keep that thread's locks held.
    """

    def __init__(self, engine: Engine, app: ASGIApp, listeners: list[socket.socket]) -> None:
        self._engine, self._app, self._is_stopping = engine, app, False
        ends: dict[int, socket.socket] = {}  # by process id
        gc.freeze()  # a collection would write to the pages that the forks share, and so copy them
        for number, listener in enumerate(listeners, 1):
            ours, theirs = socket.socketpair()
            if not (pid := os.fork()):
                for other in {ours, *ends.values(), *listeners} - {listener}:
                    other.close()
                front_end.run(number, engine, app, listener, theirs)
            ends[pid] = ours
            theirs.close()
        self._runner = asyncio.Runner(loop_factory=config(app, engine.settings).get_loop_factory())
        self._children = [
            _Child(pid, self._runner.run(RpcChannel.over(end)), listener)
            for (pid, end), listener in zip(ends.items(), listeners, strict=True)
        ]
        engine.metrics.elsewhere = [child.counts for child in self._children]

    def handle_exit(self, sig: int, frame: object) -> None:
        self._is_stopping = True
        for child in self._children:
            child.listener.close()
            self._runner.get_loop().call_soon_threadsafe(child.channel.tell, "stop", sig)

    def run(self) -> None:
        """Answer the front ends' calls until all of them have ended."""
        attending = [self._runner.get_loop().create_task(self._attend(child)) for child in self._children]
        self._runner.get_loop().run_until_complete(asyncio.gather(*attending))

    async def _attend(self, child: _Child) -> None:
        async def answer(scope: Scope, key: int) -> None:
            await self._app(scope, partial(channel.call, "receive", key), partial(channel.call, "send", key))

        model, channel, watching = self._engine.local_runner, child.channel, asyncio.create_task(self._watch(child))
        methods = {name: getattr(model, name) for name in vars(Runner) if not name.startswith("_")}
        await channel.serve(SimpleNamespace(answer=answer, **methods))
        watching.cancel()
        _, status = await asyncio.to_thread(os.waitpid, child.pid, 0)
        if code := os.waitstatus_to_exitcode(status):
            log.critical("A front end ended with %d, so the server is exiting", code)
            os._exit(1)  # as the same crash would in one process, for the supervisor to start it again

    async def _watch(self, child: _Child) -> None:
        """Take a front end's new connections while it does not answer, and kill it if that lasts."""
        substitute: asyncio.Task[None] | None = None
        while True:
            answered, _ = await asyncio.gather(child.refresh(), asyncio.sleep(PATIENCE))
            child.silences = 0 if answered else child.silences + 1
            if child.silences >= (self._engine.settings.shutdown_grace if self._is_stopping else MOST_SILENCES):
                os.kill(child.pid, signal.SIGKILL)
            elif child.silences > 1 and not (substitute or self._is_stopping):
                log.warning("The front end with process id %d does not answer", child.pid)
                substitute = asyncio.create_task(self._serve_for(child))
            elif substitute and substitute.done():
                substitute = None

    async def _serve_for(self, child: _Child) -> None:
        server = front_end.QuietServer(config(self._app, self._engine.settings))
        serving = asyncio.create_task(server.serve([child.listener.dup()]))
        while child.silences and not self._is_stopping:
            await asyncio.sleep(PATIENCE)
        server.should_exit = True
        await serving


@dataclass
class _Child:
    pid: int
    channel: RpcChannel
    listener: socket.socket
    silences: int = 0  # in a row. They are counted and not timed, since the whole machine may have been paused
    _counts: list[Metric] = field(default_factory=list)

    async def counts(self) -> list[Metric]:
        """Return the front end's counts, or its last ones if it does not answer, since a counter must never fall."""
        await self.refresh()
        return self._counts

    async def refresh(self) -> bool:
        """Ask for the counts, and return whether they came in time."""
        try:
            self._counts = await asyncio.wait_for(self.channel.call("counts"), PATIENCE)
        except TimeoutError, Unavailable:
            return False
        return True
