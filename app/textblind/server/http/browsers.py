"""Keeps other sites' pages from using the server through a visitor's browser."""

from contextlib import suppress
from fnmatch import fnmatchcase
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from textblind.errors import Forbidden, quoted
from textblind.server.http.errors import error_response
from textblind.settings import Settings

ANSWER_HEADERS = ["Location", "Retry-After", "X-Request-ID", "X-Textblind-Circuit", "X-Textblind-Text-Confusion"]


class BrowserGuard:
    """Middleware that refuses another origin's requests, and a foreign `Host`, unless the settings allow them.

    A page can point its own name at a visitor's loopback address (DNS rebinding), and then only `Host` shows it. A
    server that is not `on_loopback` cannot know its names, so it accepts all until some are set.
    """

    def __init__(self, app: ASGIApp, settings: Settings, on_loopback: bool) -> None:
        self._hosts = settings.allowed_hosts or (() if on_loopback else ("*",))
        self._cors = CORSMiddleware(
            app, settings.cors_origins, allow_methods=["*"], allow_headers=["*"], expose_headers=ANSWER_HEADERS
        )
        self._app = self._cors if settings.cors_origins else app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        app = await error_response(Request(scope), Forbidden(refusal)) if refusal else self._app
        await app(scope, receive, send)

    def _refusal(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host"), headers.get("origin")
        if host is not None and not self._is_ours(host, scope["server"][0]):
            return f"The host {quoted(host)} is not this server's. Add its name to TEXTBLIND_ALLOWED_HOSTS."
        if origin is None or headers.get("sec-fetch-site") == "same-origin" or self._cors.is_allowed_origin(origin):
            return None
        # Over plain HTTP browsers send no Sec-Fetch-Site, and a proxy may have replaced the host.
        if origin.partition("://")[2].lower() in (host and host.lower(), headers.get("x-forwarded-host")):
            return None
        return f"Pages from {quoted(origin)} may not use this server. Add that origin to TEXTBLIND_CORS_ORIGINS."

    def _is_ours(self, host: str, own_address: str) -> bool:
        name = ""
        with suppress(ValueError):
            name = (urlsplit(f"//{host}").hostname or "").removesuffix(".")
            if ip_address(name).is_loopback or name == own_address:
                return True
        return any(fnmatchcase(name, pattern) for pattern in ("localhost", "*.localhost", *self._hosts))
