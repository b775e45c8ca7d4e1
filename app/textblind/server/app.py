"""The FastAPI application: its routes and middleware."""

from importlib.metadata import version

from fastapi import Depends, FastAPI

from textblind.schemas import Failure
from textblind.server.engine.engine import Engine
from textblind.server.http import auth, errors
from textblind.server.http.access_log import AccessLog
from textblind.server.http.browsers import BrowserGuard
from textblind.server.playground import pages, support
from textblind.server.routes import admin, chat, inference, openai_embeddings, policies, status
from textblind.server.services import Services


def create_app(engine: Engine, services: Services | None = None, *, on_loopback: bool = True) -> FastAPI:
    """Return the application. Without `services` it only classifies, and has no admin routes."""
    failure = {"model": Failure, "description": "The message names the cause and the cure."}
    app = FastAPI(
        title="textblind",
        version=version("textblind"),
        summary="Zero-shot image classification that is not fooled by writing in the picture.",
        responses={"4XX": failure, "5XX": failure},
        docs_url=None,  # FastAPI's own page loads from a CDN
        redoc_url=None,
    )
    admins, keys = {auth.ADMIN: services.admin_token} if services else {}, auth.api_keys(engine.settings)
    callers = [Depends(auth.bearer("API key", keys | admins))] if keys else []
    app.include_router(inference.routes(engine), dependencies=callers)
    app.include_router(openai_embeddings.routes(engine), dependencies=callers)
    app.include_router(chat.routes(engine, services), dependencies=callers)
    if services:
        for group in admin, policies:
            app.include_router(
                group.routes(engine, services), dependencies=[Depends(auth.bearer("admin token", admins))]
            )
    app.include_router(status.routes(engine, services))
    app.include_router(support.routes(engine), dependencies=callers)
    app.include_router(pages.routes())
    for kind in errors.KINDS:
        app.add_exception_handler(kind, errors.error_response)
    app.add_middleware(BrowserGuard, settings=engine.settings, on_loopback=on_loopback)
    app.add_middleware(AccessLog, metrics=engine.metrics)
    return app
