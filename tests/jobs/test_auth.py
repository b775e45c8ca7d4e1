import json
import socket
from urllib.parse import urlsplit

import httpx
import pytest

from cluster import TOKEN

KEY = "test-api-key"
OPEN = {"/healthz", "/readyz", "/metrics"}


@pytest.fixture(scope="module")
def admin(replica, redis_server, reader_circuit, tmp_path_factory):
    reader_circuit.save(pinned := tmp_path_factory.mktemp("pinned") / "circuit.json")
    with replica(redis_url=redis_server.url, api_key=KEY + "\n", circuit=pinned) as admin:
        yield admin


@pytest.fixture(scope="module")
def routes(admin):
    paths = admin.get("/openapi.json").json()["paths"]
    return [
        (method.upper(), path, route["tags"]) for path, methods in paths.items() for method, route in methods.items()
    ]


@pytest.mark.parametrize("header", [None, "Bearer", "Bearer wrong", f"Basic {TOKEN}", "Bearer é".encode()])
def test_only_the_status_routes_are_open(admin, routes, header):
    with httpx.Client(base_url=admin.server.url, headers={"Authorization": header} if header else {}) as caller:
        statuses = {(method, path): caller.request(method, path).status_code for method, path, _ in routes}

    assert statuses == {(method, path): 200 if path in OPEN else 401 for method, path in statuses}


def test_the_api_key_classifies_and_opens_no_admin_route(admin, routes, photos):
    with httpx.Client(base_url=admin.server.url, headers={"Authorization": f"Bearer {KEY}"}) as caller:
        assert caller.post("/classify", files={"image": photos[0]}, data={"labels": ["a", "b"]}).status_code == 200
        assert {caller.request(method, path).status_code for method, path, tags in routes if "admin" in tags} == {401}


@pytest.mark.parametrize("path", ["/mine", "/classify"])
def test_the_token_is_checked_before_the_body_is_read(admin, path):
    with socket.create_connection(("127.0.0.1", urlsplit(admin.server.url).port), timeout=10) as connection:
        connection.sendall(f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000000\r\n\r\n".encode())

        assert connection.recv(100).startswith(b"HTTP/1.1 401")


def test_the_log_is_json_with_request_ids_and_no_secret(admin):
    made = admin.get(f"/circuits/{KEY}", params={"token": TOKEN}).headers["X-Request-ID"]
    admin.get("/circuits", headers={"X-Request-ID": "from-the-proxy"})
    admin.get("/healthz")
    log = admin.server.log.read_text()

    routes = {line.get("request_id"): line.get("route") for line in map(json.loads, log.splitlines())}
    assert (routes[made], routes["from-the-proxy"]) == ("/circuits/{id}", "/circuits")
    assert TOKEN not in log and KEY not in log


def test_a_server_pinned_to_a_file_refuses_to_switch(admin, reader_circuit):
    for response in admin.mine(), admin.post(f"/circuits/{reader_circuit.id}/activate"):
        assert response.status_code == 409
        assert "TEXTBLIND_CIRCUIT" in response.text
    assert admin.mine(activate=False).status_code == 202
