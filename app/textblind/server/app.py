"""The FastAPI application: its routes, and one shape for every error."""

from importlib.metadata import version

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from textblind.errors import InvalidInput, TextblindError
from textblind.schemas import ErrorDetail, Failure
from textblind.server.engine.engine import Engine
from textblind.server.http.access_log import AccessLog
from textblind.server.http.auth import bearer
from textblind.server.playground import pages, support
from textblind.server.routes import admin, chat, inference, status
from textblind.server.services import Services
from textblind.support.logs import request_id

CALLER_LEFT = 499  # nginx's status for it; only the metrics and the log see it
ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "5"}}


def create_app(engine: Engine, services: Services | None = None) -> FastAPI:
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
    admins, key = [services.admin_token] if services else [], engine.settings.api_key
    callers = [Depends(bearer("API key", key.get_secret_value(), *admins))] if key else []
    app.include_router(inference.routes(engine), dependencies=callers)
    app.include_router(chat.routes(engine, services), dependencies=callers)
    if services:
        app.include_router(admin.routes(engine, services), dependencies=[Depends(bearer("admin token", *admins))])
    app.include_router(status.routes(engine, services))
    app.include_router(support.routes(engine), dependencies=callers)
    app.include_router(pages.routes())
    for kind in TextblindError, HTTPException, RequestValidationError, ClientDisconnect, Exception:
        app.add_exception_handler(kind, _error_response)
    app.add_middleware(AccessLog, metrics=engine.metrics)
    return app


async def _error_response(request: Request, error: Exception) -> Response:
    headers: dict[str, str] = {}
    if isinstance(error, RequestValidationError):
        error = InvalidInput("; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors()))
    match error:
        case ClientDisconnect():
            return Response(status_code=CALLER_LEFT)
        case TextblindError():
            status, code, message = error.status, error.code, str(error)
        case HTTPException():
            status, code = error.status_code, error.detail.lower().replace(" ", "_")
            message, headers = f"{error.detail}. /docs lists the routes.", dict(error.headers or {})
        case _:
            status, code, message = 500, "internal_error", "The server failed. Its log has the cause."
            headers = {"Connection": "close", "X-Request-ID": request_id.get()}  # uvicorn hangs up after this one
    body = Failure(error=ErrorDetail(code=code, message=message.encode(errors="replace").decode())).model_dump_json()
    return Response(body, status, headers | ERROR_HEADERS.get(status, {}), "application/json")
