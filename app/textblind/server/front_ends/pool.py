"""The front ends, as the model's process sees them: it forks them, answers their calls, and ends with them."""

import asyncio
import gc
import logging
import os
import socket
from functools import partial
from types import SimpleNamespace

from starlette.types import ASGIApp, Scope

from textblind.models.runtime.device import cores, find_device
from textblind.server.engine.engine import Engine
from textblind.server.front_ends import front_end
from textblind.server.front_ends.rpc import RpcChannel
from textblind.server.http.listening import config
from textblind.settings import Settings

log = logging.getLogger(__name__)

MOST_BY_DEFAULT = 14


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
        self._model_runner, self._app, ends = engine.local_runner, app, dict[int, socket.socket]()  # by process id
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
        self._channels = {pid: self._runner.run(RpcChannel.over(end)) for pid, end in ends.items()}
        engine.metrics.elsewhere = [partial(channel.call, "counts") for channel in self._channels.values()]

    def handle_exit(self, sig: int, frame: object) -> None:
        for channel in self._channels.values():
            self._runner.get_loop().call_soon_threadsafe(channel.tell, "stop", sig)

    def run(self) -> None:
        """Answer the front ends' calls until all of them have ended."""
        attending = [self._runner.get_loop().create_task(self._attend(*each)) for each in self._channels.items()]
        self._runner.get_loop().run_until_complete(asyncio.gather(*attending))

    async def _attend(self, pid: int, channel: RpcChannel) -> None:
        async def answer(scope: Scope, key: int) -> None:
            await self._app(scope, partial(channel.call, "receive", key), partial(channel.call, "send", key))

        model = self._model_runner
        await channel.serve(
            SimpleNamespace(spec=model.spec, plan=model.plan, embed=model.embed, encode=model.encode, answer=answer)
        )
        _, status = await asyncio.to_thread(os.waitpid, pid, 0)
        if code := os.waitstatus_to_exitcode(status):
            log.critical("A front end ended with %d, so the server is exiting", code)
            os._exit(1)  # as the same crash would in one process, for the supervisor to start it again
