"""The routes that classify, check and embed."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Sequence, Sized
from contextlib import asynccontextmanager
from functools import partial

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from textblind.errors import TextblindError, TooLarge, only
from textblind.inputs.labels import LabelSet
from textblind.schemas import Check, Classification, Failure, Input, Question
from textblind.server.engine.engine import Engine
from textblind.server.http import bodies, openapi
from textblind.server.http.uploads import Upload
from textblind.server.metrics import HF_ROUTE
from textblind.server.routes.schemas import (
    BatchRequest,
    BatchResponse,
    CheckBatchRequest,
    CheckBatchResponse,
    CheckRequest,
    ClassifyRequest,
    EmbedRequest,
    EmbedResponse,
    HfRequest,
    HfResponse,
)
from textblind.settings import MB, Settings

ROOM_FOR_LABELS = 2 * MB


def routes(engine: Engine) -> APIRouter:
    router, settings, read = APIRouter(tags=["inference"]), engine.settings, partial(read_admitted, engine)

    async def classify_one(request: Request, image: Upload, question: Question) -> Classification:
        _, results = await while_connected(request, engine.classify([image], question))
        return only(results)

    @router.post("/classify", response_model=Classification, openapi_extra=openapi.body(ClassifyRequest))
    async def classify(request: Request) -> Response:
        """Say which label fits the object in an image, whatever is written on it."""
        async with read(request, ClassifyRequest, many=False) as body:
            result = await classify_one(request, body.image, body)
        return respond(result, result.circuit, [result])

    @router.post("/classify/batch", response_model=BatchResponse, openapi_extra=openapi.body(BatchRequest))
    async def classify_batch(request: Request) -> Response:
        """Classify several images with one set of labels."""
        async with read(request, BatchRequest, many=True) as body:
            check_count(body.images, settings)
            circuit, results = await while_connected(request, engine.classify(body.images, body))
        return await engine.in_thread(lambda: respond(BatchResponse(results=_shown(results)), circuit, results))

    @router.post("/check", response_model=Check, openapi_extra=openapi.body(CheckRequest))
    async def check(request: Request) -> Response:
        """Say which of a policy's rules an image breaks."""
        async with read(request, CheckRequest, many=False) as body:
            circuit, results = await while_connected(request, engine.check([body.image], body.policy, body))
        return respond(only(results), circuit, results)

    @router.post("/check/batch", response_model=CheckBatchResponse, openapi_extra=openapi.body(CheckBatchRequest))
    async def check_batch(request: Request) -> Response:
        """Check several images against one policy."""
        async with read(request, CheckBatchRequest, many=True) as body:
            check_count(body.images, settings)
            circuit, results = await while_connected(request, engine.check(body.images, body.policy, body))
        return await engine.in_thread(lambda: respond(CheckBatchResponse(results=_shown(results)), circuit, results))

    @router.post("/embed", response_model=EmbedResponse, openapi_extra=openapi.body(EmbedRequest))
    async def embed(request: Request) -> Response:
        """Unit vectors for search: of the objects in `images`, or of `texts`."""
        async with read(request, EmbedRequest, many=True) as body:
            check_count(body.images, settings)
            spec, plan = await engine.runner.spec(), await engine.runner.plan(body.defense, body.circuit)
            work = (
                engine.embed_images(body.images, plan)
                if body.images
                else engine.runner.embed(LabelSet.of_texts(body.texts, settings, body.truncate))
            )
            vectors = await while_connected(request, work)
        return await engine.in_thread(lambda: respond(EmbedResponse.of(vectors, spec.name, plan), plan.circuit))

    @router.post(HF_ROUTE, response_model=HfResponse, openapi_extra=openapi.body(HfRequest, form=False))
    async def classify_as_hugging_face(request: Request) -> Response:
        """`/classify` in the format of Hugging Face's inference API."""
        async with read(request, HfRequest, many=False) as body:
            result = await classify_one(request, body.inputs, body.parameters.question)
        return respond(HfResponse.model_validate(result.predictions, from_attributes=True), result.circuit, [result])

    return router


@asynccontextmanager
async def read_admitted[Model: Input](
    engine: Engine, request: Request, model: type[Model], *, many: bool
) -> AsyncIterator[Model]:
    """Yield the body of a request with one image or `many`, unless the server could not serve it."""
    await engine.admit()
    settings = engine.settings
    one_image = min(settings.max_image_bytes * 7 // 5 + ROOM_FOR_LABELS, settings.max_request_bytes)  # as base64
    limit, images = (settings.max_request_bytes, settings.max_images) if many else (one_image, 1)
    # One more file for a policy, or so that a second image is named as the fault.
    async with bodies.read(request, model, engine.bytes, settings, limit=limit, files=images + 1) as body:
        yield body


def _shown[T](results: list[T | TextblindError]) -> list[T | Failure]:
    return [Failure.of(result) if isinstance(result, TextblindError) else result for result in results]


def check_count(images: Sized, settings: Settings) -> None:
    if len(images) > settings.max_images:
        raise TooLarge(f"{len(images)} images are over the limit of {settings.max_images}. Send fewer.")


def respond(body: BaseModel, circuit: str, results: Sequence[object] = ()) -> Response:
    confusions = sum(each.text_confusion for each in results if isinstance(each, Classification | Check))
    headers = {"X-Textblind-Circuit": circuit, "X-Textblind-Text-Confusion": str(confusions)}
    return Response(body.model_dump_json(), headers=headers, media_type="application/json")


async def while_connected[T](request: Request, work: Awaitable[T]) -> T:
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
