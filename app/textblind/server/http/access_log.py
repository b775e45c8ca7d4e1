"""Gives each request an id and a caller, and counts, times and logs it."""

import logging
import re
import secrets
import time
from contextlib import suppress
from ipaddress import IPv6Address

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from textblind.server.metrics import Metrics
from textblind.support.callers import caller
from textblind.support.logs import request_id

log = logging.getLogger("textblind.access")

PLAIN_ID = re.compile(r"[\w.-]{1,64}", re.ASCII)
PROBES = ("/healthz", "/readyz", "/metrics")


class AccessLog:
    """Middleware that logs a route's pattern.

    It never logs the path, query, headers or body, which may hold secrets.
    """

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        offered = Headers(scope=scope).get("x-request-id", "")
        request_id.set(offered if PLAIN_ID.fullmatch(offered) else secrets.token_hex(8))
        caller.set(_network(scope["client"][0]) if scope.get("client") else "")
        started, status = time.perf_counter(), 500

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message)["X-Request-ID"] = request_id.get()
            await send(message)

        try:
            return await self._app(scope, receive, send_with_id)
        finally:
            route, seconds = getattr(scope.get("route"), "path", "other"), time.perf_counter() - started
            self._metrics.requests.labels(route, status).inc()
            self._metrics.request_duration.labels(route).observe(seconds)
            facts = {"method": scope["method"], "route": route, "status": status, "ms": round(1000 * seconds, 1)}
            if key := scope.get("state", {}).get("key"):
                facts["key"] = key
                self._metrics.key_requests.labels(key, status).inc()
            log.log(logging.DEBUG if route in PROBES else logging.INFO, "request", extra=facts)


def _network(address: str) -> str:
    """Return `address`, or in IPv6 its first 64 bits, since one machine can choose the rest freely."""
    with suppress(ValueError):
        parsed = IPv6Address(address) if ":" in address else None
        return str(parsed.ipv4_mapped or int(parsed) >> 64) if parsed else address
    return address
