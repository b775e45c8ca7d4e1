"""The routes that supervisors and Prometheus call."""

from contextlib import suppress

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from textblind.errors import StillLoading
from textblind.server.coordinator import Coordinator
from textblind.server.engine import Engine
from textblind.server.schemas import Health, Readiness, ServedVlm


def routes(engine: Engine, coordinator: Coordinator | None = None) -> APIRouter:
    router = APIRouter(tags=["status"])

    def vlm() -> ServedVlm | None:
        assistant = coordinator.assistant if coordinator else None
        if not assistant:
            return None
        shield, findings = assistant.plan(None)
        return ServedVlm(model=assistant.vlm.name, circuit=shield.id, defense=findings.defense)

    @router.get("/healthz")
    async def healthz() -> Health:
        """The process is alive, though the model may still be loading."""
        return Health()

    @router.get("/readyz")
    async def readyz() -> Readiness:
        """The server can classify now."""
        classifier = engine.backend.classifier
        runtime, shield = classifier.backbone.runtime, classifier.shield
        return Readiness(
            model=classifier.backbone.name,
            device=str(runtime.device),
            precision=runtime.precision,
            compiled=engine.backend.compiled,
            circuit=shield.id,
            defense=classifier.choose(None, shield),
            vlm=vlm(),
        )

    @router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def metrics() -> Response:
        """Prometheus metrics."""
        with suppress(StillLoading):
            engine.metrics.show_circuit(engine.backend.classifier.shield)
        if coordinator and (assistant := coordinator.assistant):
            engine.metrics.show_vlm_circuit(assistant.vlm.name, assistant.shield.id)
        return Response(await engine.metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router
