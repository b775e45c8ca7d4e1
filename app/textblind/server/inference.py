"""The routes that classify."""

import asyncio
from collections.abc import Awaitable, Sequence
from typing import TypeVar

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from textblind.errors import TextblindError, TooLarge
from textblind.schemas import Classification, Failure
from textblind.server import bodies
from textblind.server.engine import Engine
from textblind.server.schemas import BatchRequest, BatchResponse, ClassifyRequest
from textblind.settings import MB

T = TypeVar("T")

ROOM_FOR_LABELS = 2 * MB


def routes(engine: Engine) -> APIRouter:
    router, settings = APIRouter(tags=["inference"]), engine.settings
    one_image = min(settings.max_image_bytes * 7 // 5 + ROOM_FOR_LABELS, settings.max_request_bytes)  # as base64

    @router.post("/classify", response_model=Classification, openapi_extra=bodies.documented(ClassifyRequest))
    async def classify(request: Request) -> Response:
        """Say which label fits the object in an image, whatever is written on it."""
        engine.admit()
        async with bodies.read(request, ClassifyRequest, engine.bytes, settings, limit=one_image, files=2) as body:
            circuit, [result] = await while_connected(request, engine.classify([body.image], body))
        if isinstance(result, TextblindError):
            raise result
        return respond(result, circuit, [result])

    @router.post("/classify/batch", response_model=BatchResponse, openapi_extra=bodies.documented(BatchRequest))
    async def classify_batch(request: Request) -> Response:
        """Classify several images with one set of labels."""
        engine.admit()
        limit, most = settings.max_request_bytes, settings.max_images
        async with bodies.read(request, BatchRequest, engine.bytes, settings, limit=limit, files=most) as body:
            if len(body.images) > most:
                raise TooLarge(f"{len(body.images)} images are over the limit of {most}. Send fewer.")
            circuit, results = await while_connected(request, engine.classify(body.images, body))
        answers = [Failure.of(result) if isinstance(result, TextblindError) else result for result in results]
        return await engine.in_thread(lambda: respond(BatchResponse(results=answers), circuit, results))

    return router


def respond(body: BaseModel, circuit: str, results: Sequence[object]) -> Response:
    confusions = sum(isinstance(result, Classification) and result.text_confusion for result in results)
    headers = {"X-Textblind-Circuit": circuit, "X-Textblind-Text-Confusion": str(confusions)}
    return Response(body.model_dump_json(), headers=headers, media_type="application/json")


async def while_connected(request: Request, work: Awaitable[T]) -> T:
    """Do `work`, unless the caller leaves first. The body must have been read."""

    async def departure() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    working, leaving = asyncio.ensure_future(work), asyncio.create_task(departure())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()
