"""Serves the static files. They name each other by relative URLs, so a proxy may mount them under any path."""

from pathlib import Path

import fontpkg
from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse
from starlette.staticfiles import StaticFiles

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; connect-src 'self'; "
    "img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
HEADERS = {
    "Content-Security-Policy": POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # or an upgrade would mix old modules with new
}


def routes() -> APIRouter:
    router = APIRouter(include_in_schema=False)
    files = StaticFiles(directory=Path(__file__).with_name("static"), packages=[("fastapi_offline", "static")])

    @router.api_route("/playground/note.ttf", methods=["GET", "HEAD"])
    async def typeface() -> Response:
        return FileResponse(fontpkg.path("Arimo"), headers=HEADERS, media_type="font/ttf")

    @router.api_route("/playground/{name}", methods=["GET", "HEAD"])
    async def file(name: str, request: Request) -> Response:
        response = await files.get_response(name, request.scope)
        response.headers.update(HEADERS)
        return response

    @router.api_route("/", methods=["GET", "HEAD"])
    async def playground(request: Request) -> Response:
        return await file("index.html", request)

    @router.api_route("/docs", methods=["GET", "HEAD"])
    async def docs(request: Request) -> Response:
        return await file("docs.html", request)

    return router
