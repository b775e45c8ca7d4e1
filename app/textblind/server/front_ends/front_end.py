"""A process that speaks HTTP, decodes and scores for a model in another. One alone could not keep a GPU busy."""

import asyncio
import logging
import os
import signal
import socket
from contextlib import AbstractContextManager, nullcontext
from typing import NoReturn

import torch
import uvicorn
from cachetools import LRUCache
from prometheus_client import Metric
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from textblind.classify.forward import Encoded
from textblind.classify.preparation import PreparedImage
from textblind.inputs.labels import LabelSet
from textblind.inputs.policy import Policy
from textblind.models.embedder import LabelSetCache, Vectors
from textblind.models.spec import Spec
from textblind.schemas import DefenseChoice
from textblind.server.engine.engine import Engine
from textblind.server.engine.runner import Plan
from textblind.server.front_ends.rpc import RpcChannel
from textblind.server.http.listening import STOP_SIGNALS, config
from textblind.server.metrics import INFERENCE_ROUTES
from textblind.support import process

log = logging.getLogger(__name__)


def run(number: int, engine: Engine, app: ASGIApp, listener: socket.socket, end: socket.socket) -> NoReturn:
    """Serve on `listener` and then exit. Call it in a new fork, which must never return to its parent's code."""
    try:
        for stop in STOP_SIGNALS:
            signal.signal(stop, signal.SIG_IGN)
        torch.set_num_threads(1)  # for resizing; the other cores have front ends of their own
        process.return_free_memory_regularly()
        with asyncio.Runner(loop_factory=config(app, engine.settings).get_loop_factory()) as runner:
            runner.run(_serve(number, engine, app, listener, end))
            os._exit(0)
    except BaseException:
        log.exception("A front end failed")
        os._exit(1)


async def _serve(number: int, engine: Engine, app: ASGIApp, listener: socket.socket, end: socket.socket) -> None:
    """Serve until the model's process is gone, or has said to stop and accepted requests are finished."""
    channel = await RpcChannel.over(end)
    engine.become_front_end(number, RemoteRunner(channel, engine))
    front_end = FrontEnd(channel, engine, app)
    tasks = [asyncio.create_task(each) for each in (channel.serve(front_end), front_end.server.serve([listener]))]
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    done.pop().result()


class RemoteRunner:
    """Calls the `ModelRunner` in the model's process, and caches the answers that cannot change."""

    def __init__(self, channel: RpcChannel, engine: Engine) -> None:
        self._channel, self._metrics, self._sets = (
            channel,
            engine.metrics,
            LabelSetCache(engine.settings.label_cache_size),
        )
        self._spec: Spec | None = None
        self._backgrounds = LRUCache[str, Vectors](2)

    async def spec(self) -> Spec:
        self._spec = spec = self._spec or await self._channel.call("spec")
        return spec

    async def plan(self, asked: DefenseChoice | None, circuit: str | None) -> Plan:
        return await self._channel.call("plan", asked, circuit)

    async def embed(self, label_set: LabelSet) -> Vectors:
        if (known := self._sets.get(label_set)) is None:
            return self._sets.keep(label_set, await self._channel.call("embed", label_set))
        self._metrics.count_lookups(len(known), 0)
        return known

    async def encode(self, image: PreparedImage, plan: Plan) -> Encoded:
        return await self._channel.call("encode", image, plan)

    async def policy(self, name: str) -> tuple[str, Policy]:
        return await self._channel.call("policy", name)

    async def background(self, circuit: str) -> Vectors:
        if circuit not in self._backgrounds:
            self._backgrounds[circuit] = await self._channel.call("background", circuit)
        return self._backgrounds[circuit]


class FrontEnd:
    """Answers the inference routes. The model's process answers the others, through `receive` and `send`."""

    def __init__(self, channel: RpcChannel, engine: Engine, app: ASGIApp) -> None:
        self._channel, self._metrics, self._app = channel, engine.metrics, app
        self._handed_on: dict[int, tuple[Receive, Send]] = {}
        self.server = QuietServer(config(self, engine.settings))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in INFERENCE_ROUTES:
            return await self._app(scope, receive, send)
        self._handed_on[key := id(scope)] = receive, send
        try:
            return await self._channel.call("answer", scope, key)
        finally:
            del self._handed_on[key]

    async def receive(self, key: int) -> Message:
        return await self._handed_on[key][0]()

    async def send(self, key: int, message: Message) -> None:
        await self._handed_on[key][1](message)

    async def counts(self) -> list[Metric]:
        return self._metrics.counts()

    async def stop(self, sig: int) -> None:
        self.server.handle_exit(sig, None)


class QuietServer(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """Ignore signals, which come through `stop`. Otherwise one Ctrl-C would arrive twice, and abort requests."""
        return nullcontext()
