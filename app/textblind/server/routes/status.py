"""The routes that supervisors and Prometheus call."""

from contextlib import suppress

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from textblind.errors import StillLoading
from textblind.server.engine.engine import Engine
from textblind.server.routes.schemas import Health, Readiness, ServedVlm
from textblind.server.services import Services


def routes(engine: Engine, services: Services | None = None) -> APIRouter:
    router = APIRouter(tags=["status"])

    def vlm() -> ServedVlm | None:
        chat_model = services.chat_model if services else None
        if not chat_model:
            return None
        shield, findings = chat_model.plan(None)
        return ServedVlm(model=chat_model.model.name, circuit=shield.id, defense=findings.defense)

    @router.get("/healthz")
    async def healthz() -> Health:
        """The process is alive, though the model may still be loading."""
        return Health()

    @router.get("/readyz")
    async def readyz() -> Readiness:
        """The server can classify now."""
        classifier = engine.local_runner.classifier
        runtime, shield = classifier.model.runtime, classifier.shield
        return Readiness(
            model=classifier.model.name,
            device=str(runtime.device),
            precision=runtime.precision,
            compiled=engine.local_runner.compiled,
            circuit=shield.id,
            defense=classifier.active.defense(None, shield),
            vlm=vlm(),
        )

    @router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def metrics() -> Response:
        """Prometheus metrics."""
        with suppress(StillLoading):
            engine.metrics.show_circuits(engine.local_runner.classifier, services.chat_model if services else None)
        return Response(await engine.metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router
