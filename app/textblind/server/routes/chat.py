"""OpenAI's routes, for the vision-language model. Until one is served, none of its code is imported."""

import time
from contextlib import ExitStack
from typing import TYPE_CHECKING

from fastapi import APIRouter, Request, Response

from textblind.errors import NotFound, StillLoading, quoted
from textblind.server.chat.schemas import ChatRequest, Choice, Completion, ModelCard, ModelList, Reply
from textblind.server.chat.stream import EventStream
from textblind.server.engine.engine import Engine
from textblind.server.http import bodies, openapi
from textblind.server.routes.inference import check_count, while_connected
from textblind.server.services import Services
from textblind.support.budget import Budget

if TYPE_CHECKING:
    from textblind.server.chat.completion import Chat
    from textblind.vlm.chat_model import ChatModel

ROUTE = "/v1/chat/completions"
TURNED_OFF = (
    "No vision-language model is served. Set TEXTBLIND_VLM, for example to HuggingFaceTB/SmolVLM-256M-Instruct, "
    "and restart the server."
)


def routes(engine: Engine, services: Services | None) -> APIRouter:
    router, settings, started = APIRouter(tags=["chat"]), engine.settings, int(time.time())
    chats = Budget(settings.max_chats, "chats in progress")
    engine.metrics.chats.set_function(lambda: chats.used)
    for status in (200, 429, 500, 503) if settings.vlm else ():
        engine.metrics.requests.labels(ROUTE, status)

    def served() -> ChatModel:
        if not (settings.vlm and services):
            raise NotFound(TURNED_OFF)
        if not services.chat_model:
            raise StillLoading
        return services.chat_model

    @router.get("/v1/models")
    async def list_models() -> ModelList:
        """The vision-language model, if one is served, and then the classifier."""
        names = [served().model.name] if settings.vlm else []
        names.append(engine.local_runner.classifier.model.name)
        return ModelList(data=[ModelCard(id=name, created=started) for name in names])

    @router.post(ROUTE, response_model=Completion, openapi_extra=openapi.body(ChatRequest, form=False))
    async def complete_chat(request: Request) -> Response:
        """Answer for what the images show, whatever is written on them."""
        chat_model = served()
        from textblind.server.chat.completion import Chat

        await engine.admit()
        chats.check()
        chat, limit = Chat(engine, chat_model), settings.max_request_bytes
        with ExitStack() as held:
            async with bodies.read(request, ChatRequest, engine.bytes, settings, limit=limit, files=0) as body:
                if body.model not in (None, chat_model.model.name):
                    raise NotFound(f"The model {quoted(body.model or '')} is not served. Use {chat_model.model.name}.")
                check_count(body.images, settings)
                held.enter_context(chats.hold(1))
                await while_connected(request, chat.read(body))
                body.messages.clear()  # their bytes leave the budget here, and the answer may take long
            response: Response
            if body.stream:
                release = held.pop_all().close
                response = EventStream(chat, body.stream_options.include_usage, release, settings.upload_timeout)
            else:
                completion = await while_connected(request, _complete(chat))
                response = Response(completion.model_dump_json(), media_type="application/json")
        # No undefended answer is written, so none is known to differ.
        response.headers["X-Textblind-Text-Confusion"] = "0"
        response.headers["X-Textblind-Circuit"] = chat.envelope.textblind.circuit
        return response

    return router


async def _complete(chat: Chat) -> Completion:
    reply = Reply(content="".join([piece async for piece in chat.pieces()]))
    assert chat.generation.finish_reason
    choice = Choice(message=reply, finish_reason=chat.generation.finish_reason)
    return Completion(**dict(chat.envelope), choices=[choice], usage=chat.usage)
