"""Limits that uvicorn lacks: on headers, on connections that send no request, and on answers that are not read."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from textblind.schemas import ErrorDetail, Failure

MOST_HEADER_BYTES = 2**16
HEADER_SECONDS = 10
UNREAD_SECONDS = 30
MOST_UNREAD_BYTES = 2**27
MOST_CONNECTIONS = 4_096

_REFUSAL = Failure(
    error=ErrorDetail(code="too_large", message="The headers are over the limit of 64 KB. Send images in the body.")
).model_dump_json()
TOO_LARGE = (
    "HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-type: application/json\r\n"
    f"content-length: {len(_REFUSAL)}\r\nconnection: close\r\n\r\n{_REFUSAL}"
).encode()

# With the timers that will close them, the oldest first.
_without_request: dict[BoundedProtocol, asyncio.TimerHandle] = {}
_unread: dict[BoundedProtocol, asyncio.TimerHandle] = {}


class BoundedProtocol(HttpToolsProtocol):
    """It overrides the parser's callbacks, which uvicorn does not document. test_connections.py guards them."""

    _header_bytes = 0  # received since the last complete head or piece of a body

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._expect_request()
        if len(self.connections) > MOST_CONNECTIONS:
            next(iter(_without_request))._abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop(_without_request, _unread)
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        if not self.cycle or self.cycle.response_complete:
            self._expect_request()
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > MOST_HEADER_BYTES:
            self._refuse_headers()

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        if len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers) > MOST_HEADER_BYTES:
            self._refuse_headers()
            raise ValueError  # which stops the parser
        self._stop(_without_request)
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def send_400_response(self, msg: str) -> None:
        if not self.transport.is_closing():
            super().send_400_response(msg)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._expect_reading(self.transport.get_write_buffer_size() + 1)
        sizes = {each: each.transport.get_write_buffer_size() for each in _unread}
        if len(sizes) > 1 and sum(sizes.values()) > MOST_UNREAD_BYTES:
            next(iter(_unread))._abort()

    def resume_writing(self) -> None:
        self._stop(_unread)
        super().resume_writing()

    def _expect_request(self) -> None:
        if self not in _without_request:
            _without_request[self] = self.loop.call_later(HEADER_SECONDS, self._close)

    def _close(self) -> None:
        self._stop(_without_request)
        self.transport.close()  # which first sends what is left of an answer

    def _expect_reading(self, unread_before: int) -> None:
        if (unread := self.transport.get_write_buffer_size()) < unread_before:
            _unread[self] = self.loop.call_later(UNREAD_SECONDS, self._expect_reading, unread)
        else:
            self._abort()

    def _refuse_headers(self) -> None:
        if not self.transport.is_closing():
            self.transport.write(TOO_LARGE)
            self.transport.close()

    def _abort(self) -> None:
        self._stop(_without_request, _unread)
        self.transport.abort()

    def _stop(self, *timers: dict[BoundedProtocol, asyncio.TimerHandle]) -> None:
        for each in timers:
            if timer := each.pop(self, None):
                timer.cancel()
