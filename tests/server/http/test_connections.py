import socket
from contextlib import ExitStack, suppress

import pytest

from server.harness import PATIENCE, refusal, until
from textblind.server.http import connections

HEAD = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"


@pytest.fixture
def connect(api):
    with ExitStack() as stack:
        yield lambda: stack.enter_context(socket.create_connection((api.base_url.host, api.base_url.port), PATIENCE))


def until_closed(connection):
    received = b""
    with suppress(ConnectionResetError):
        while piece := connection.recv(2**16):
            received += piece
    return received


def test_headers_are_refused_past_64_kb(api):
    assert api.get("/healthz", headers={"X": "x" * 65_000}).status_code == 200
    assert "64 KB" in refusal(api.get("/healthz", headers={"X": "x" * 66_000}), 431)


@pytest.mark.parametrize(
    "start",
    [HEAD, b"POST /classify HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n"],
    ids=["header", "trailer"],
)
def test_an_endless_header_is_cut_off(connect, start):
    with pytest.raises(ConnectionError):
        connect().sendall(start + b"X: " + b"x" * 10**8)


@pytest.mark.parametrize("sent", [b"", HEAD, HEAD + b"\r\n" + HEAD], ids=["nothing", "half", "a request and a half"])
def test_a_connection_without_a_whole_request_is_closed(connect, monkeypatch, sent):
    monkeypatch.setattr(connections, "HEADER_SECONDS", 0.5)
    (connection := connect()).sendall(sent)
    if sent.count(HEAD) == 2:
        assert b"200 OK" in connection.recv(2**16)
        connection.sendall(b"X")
    assert b"HTTP" not in until_closed(connection)


def test_the_oldest_silent_connection_makes_room_for_a_new_one(connect, monkeypatch):
    monkeypatch.setattr(connections, "HEADER_SECONDS", 10 * PATIENCE)
    monkeypatch.setattr(connections, "MOST_CONNECTIONS", 5)
    first, *_, last = (connect() for _ in range(10))
    last.sendall(HEAD + b"\r\n")
    assert (until_closed(first), last.recv(15)) == (b"", b"HTTP/1.1 200 OK")


def test_an_answer_that_is_not_read_is_dropped(connect, monkeypatch):
    monkeypatch.setattr(connections, "UNREAD_SECONDS", 0.5)
    (connection := connect()).sendall(50 * (HEAD.replace(b"healthz", b"playground/swagger-ui-bundle.js") + b"\r\n"))
    until(lambda: connections._unread)
    until(lambda: not connections._unread)
    assert until_closed(connection).count(b"200 OK") < 50
