"""One shape for every error."""

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from textblind.errors import InvalidInput, OutOfMemory, TextblindError
from textblind.schemas import ErrorDetail, Failure
from textblind.support.logs import request_id

KINDS = TextblindError, HTTPException, RequestValidationError, ClientDisconnect, MemoryError, Exception
CALLER_LEFT = 499  # nginx's status for it; only the metrics and the log see it
ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "5"}}


async def error_response(request: Request, error: Exception) -> Response:
    headers: dict[str, str] = {}
    if isinstance(error, RequestValidationError):
        error = InvalidInput("; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors()))
    elif isinstance(error, MemoryError):
        error = OutOfMemory()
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
