"""An answer as server-sent events."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING

from pydantic import BaseModel
from starlette.responses import StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from textblind.errors import TextblindError
from textblind.schemas import Failure
from textblind.server.chat.schemas import Chunk, ChunkChoice, Usage

if TYPE_CHECKING:
    from textblind.server.chat.completion import Chat

log = logging.getLogger(__name__)


class EventStream(StreamingResponse):
    """Calls `release` however it ends: finished, abandoned, or unread for `patience` seconds."""

    def __init__(self, chat: Chat, with_usage: bool, release: Callable[[], None], patience: float) -> None:
        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        super().__init__(_events(chat, with_usage), headers=headers, media_type="text/event-stream")
        self._release, self._patience = release, patience

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, lambda message: self._send(send, message))
        except TimeoutError:
            log.info("Dropped a stream that was not read for %g s", self._patience)
        finally:
            self._release()

    async def _send(self, send: Send, message: Message) -> None:
        async with asyncio.timeout(self._patience):
            await send(message)


async def _events(chat: Chat, with_usage: bool) -> AsyncIterator[str]:
    def chunk(*choices: ChunkChoice, usage: Usage | None = None) -> str:
        return _event(Chunk(**dict(chat.envelope), choices=list(choices), usage=usage))

    yield chunk(ChunkChoice(delta={"role": "assistant", "content": ""}))
    try:
        async for piece in chat.pieces():
            yield chunk(ChunkChoice(delta={"content": piece}))
    except Exception as error:  # the status has been sent; OpenAI's clients raise an event like this one
        log.exception("A streamed answer failed")
        unexpected = TextblindError("The server failed. Its log has the cause.")
        yield _event(Failure.of(error if isinstance(error, TextblindError) else unexpected))
        return
    yield chunk(ChunkChoice(delta={}, finish_reason=chat.generation.finish_reason))
    if with_usage:
        yield chunk(usage=chat.usage)
    yield "data: [DONE]\n\n"


def _event(body: BaseModel) -> str:
    return f"data: {body.model_dump_json()}\n\n"
