"""What the playground needs and the public API does not offer."""

from typing import get_args

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from textblind.errors import InvalidInput
from textblind.inputs.thumbnails import small_jpeg
from textblind.schemas import Defense, DefenseChoice, Input
from textblind.server.engine.engine import Engine
from textblind.server.http import bodies
from textblind.server.routes.schemas import Image
from textblind.settings import MB

PREVIEW_SIDE = 1_024


class Offer(BaseModel):
    model: str
    defenses: dict[DefenseChoice, Defense]  # each allowed choice, and what it stands for


class Photo(Input):
    image: Image


def routes(engine: Engine) -> APIRouter:
    router, settings = APIRouter(prefix="/playground/api", include_in_schema=False), engine.settings

    @router.get("/offer")
    async def offer() -> Offer:
        classifier, defenses = engine.local_runner.classifier, {}
        for choice in get_args(DefenseChoice):
            try:
                defenses[choice] = classifier.active.defense(choice)
            except InvalidInput:
                continue
        return Offer(model=classifier.model.name, defenses=defenses)

    @router.post("/preview")
    async def preview(request: Request) -> Response:
        """A small upright JPEG of a photo that the browser cannot draw, or not as the model sees it."""
        await engine.admit()
        limit = min(settings.max_image_bytes + MB, settings.max_request_bytes)
        async with bodies.read(request, Photo, engine.bytes, settings, limit=limit, files=1) as body:
            with engine.queue.hold(1):
                jpeg = await engine.decode(
                    body.image, lambda data, budget: small_jpeg(data, PREVIEW_SIDE, settings, budget)[0]
                )
        return Response(jpeg, media_type="image/jpeg")

    return router
