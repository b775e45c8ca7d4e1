"""Calls between the server's own processes. They share a socket pair that no one else can reach, so pickle is safe."""

import asyncio
import logging
import pickle
import socket
from contextlib import suppress
from itertools import count
from typing import Any, Self

from textblind.errors import TextblindError, Unavailable
from textblind.support.callers import caller

log = logging.getLogger(__name__)

HEADER = 8  # bytes, which give a message's length
BUFFER = 2**22  # many images, so that reading never pauses in the middle of one
STOPPING = "The server is stopping. Try again."


class RpcChannel:
    """Either end can call the coroutines of the other's object. Cancelling a call cancels it over there too."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer, self._numbers = reader, writer, count()
        self._asked: dict[int, asyncio.Future[Any]] = {}
        self._answering: dict[int, asyncio.Task[None]] = {}

    @classmethod
    async def over(cls, end: socket.socket) -> Self:
        return cls(*await asyncio.open_unix_connection(sock=end, limit=BUFFER))

    async def call(self, method: str, *arguments: object) -> Any:
        if self._writer.is_closing():
            raise Unavailable(STOPPING)
        number = next(self._numbers)
        self._send("call", number, method, arguments, caller.get())
        reply = self._asked[number] = asyncio.get_running_loop().create_future()
        try:
            return await reply
        except asyncio.CancelledError:
            self._send("cancel", number)
            raise
        finally:
            del self._asked[number]

    def tell(self, method: str, *arguments: object) -> None:
        """Call `method` at the other end without waiting for its result."""
        self._send("call", next(self._numbers), method, arguments, caller.get())

    async def serve(self, local: object) -> None:
        """Answer calls on `local` and deliver replies, until the other process has ended."""
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                length = int.from_bytes(await self._reader.readexactly(HEADER))
                self._receive(local, pickle.loads(await self._reader.readexactly(length)))
        self._writer.close()
        for task in self._answering.values():
            task.cancel()
        for number in self._asked:
            self._receive(local, ("error", number, Unavailable(STOPPING)))

    def _receive(self, local: object, message: tuple[Any, ...]) -> None:
        match message:
            case "call", number, method, arguments, its_caller:
                caller.set(its_caller)  # the new task copies it
                task = self._answering[number] = asyncio.create_task(self._answer(number, local, method, arguments))
                task.add_done_callback(lambda _: self._answering.pop(number))
            case "cancel", number if number in self._answering:
                self._answering[number].cancel()
            case kind, number, outcome if (reply := self._asked.get(number)) and not reply.done():
                (reply.set_result if kind == "result" else reply.set_exception)(outcome)

    async def _answer(self, number: int, local: object, method: str, arguments: tuple[object, ...]) -> None:
        try:
            self._send("result", number, await getattr(local, method)(*arguments))
        except TextblindError as error:
            self._send("error", number, error)
        except Exception:
            log.exception("A call from another of the server's processes failed")  # a traceback cannot be sent
            self._send("error", number, RuntimeError(f"`{method}` failed in another process, which logged the cause"))

    def _send(self, *message: object) -> None:
        if not self._writer.is_closing():
            data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
            self._writer.writelines([len(data).to_bytes(HEADER), data])
