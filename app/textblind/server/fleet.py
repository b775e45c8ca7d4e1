"""The front ends, as the model's process sees them: it forks them, answers their calls, and ends with them."""

import asyncio
import gc
import logging
import os
import socket
from functools import partial
from types import SimpleNamespace

from starlette.types import ASGIApp, Scope

from textblind.models.runtime import cores, find_device
from textblind.server import front_end
from textblind.server.engine import Engine
from textblind.server.link import Link
from textblind.server.listening import config
from textblind.settings import Settings

log = logging.getLogger(__name__)

MOST_BY_DEFAULT = 14


def size(settings: Settings) -> int:
    """A model on the CPU needs the cores itself. One on a GPU needs two."""
    if settings.front_ends is not None:
        return settings.front_ends
    free = cores() - 2 if find_device(settings.device).type == "cuda" else 0
    return min(free, MOST_BY_DEFAULT) if free > 1 else 0


class Fleet:
    """Stands in for uvicorn's server. Make it before any thread starts: a fork would keep their locks held."""

    def __init__(self, engine: Engine, app: ASGIApp, listeners: list[socket.socket]) -> None:
        self._backend, self._app, ends = engine.backend, app, dict[int, socket.socket]()  # by process id
        gc.freeze()  # a collection would write to the pages that the forks share, and so copy them
        for number, listener in enumerate(listeners, 1):
            ours, theirs = socket.socketpair()
            if not (pid := os.fork()):
                for other in {ours, *ends.values(), *listeners} - {listener}:
                    other.close()
                front_end.run(number, engine, app, listener, theirs)
            ends[pid] = ours
            listener.close()
            theirs.close()
        self._runner = asyncio.Runner(loop_factory=config(app).get_loop_factory())
        self._links = {pid: self._runner.run(Link.over(end)) for pid, end in ends.items()}
        engine.metrics.elsewhere = [partial(link.call, "counts") for link in self._links.values()]

    def handle_exit(self, sig: int, frame: object) -> None:
        for link in self._links.values():
            self._runner.get_loop().call_soon_threadsafe(link.tell, "stop", sig)

    def run(self) -> None:
        """Until all have finished their requests."""
        self._runner.run(self._attend_all())

    async def _attend_all(self) -> None:
        await asyncio.gather(*(self._attend(pid, link) for pid, link in self._links.items()))

    async def _attend(self, pid: int, link: Link) -> None:
        async def answer(scope: Scope, key: int) -> None:
            await self._app(scope, partial(link.call, "receive", key), partial(link.call, "send", key))

        model = self._backend
        await link.serve(
            SimpleNamespace(spec=model.spec, plan=model.plan, embed=model.embed, look=model.look, answer=answer)
        )
        _, status = await asyncio.to_thread(os.waitpid, pid, 0)
        if code := os.waitstatus_to_exitcode(status):
            log.critical("A front end ended with %d, so the server is exiting", code)
            os._exit(1)  # as the same crash would in one process, for the supervisor to start it again
