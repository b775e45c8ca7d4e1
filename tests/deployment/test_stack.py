"""The proxy, two replicas, a worker, Redis and Prometheus, all real."""

import math
import re
import secrets
import socket
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPResponse
from types import SimpleNamespace

import httpx
import pytest
import redis

import servers
from cluster import eventually
from deployment import stack
from deployment.stack import DASHBOARD, ENTRYPOINT, HEALTH_CHECK, RULES, SERVE, SERVICES, local
from inputs.pictures import png
from programs import program
from textblind.schemas import Failure
from textblind.settings import MB

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="each replica needs a loopback address of its own")

HOSTS = ["127.0.0.2", "127.0.0.3"]


@pytest.fixture(scope="module")
def site(small, tmp_path_factory):
    haproxy, prometheus, redis_server = map(program, ["haproxy", "prometheus", "redis-server"])
    folder, port, redis_port = tmp_path_factory.mktemp, servers.free_port(), servers.free_port()
    data, redis_url, in_dns = folder("data"), f"redis://127.0.0.1:{redis_port}/0", list(HOSTS)
    settings = small | {"redis_url": redis_url, "data_dir": data}
    env = {f"TEXTBLIND_{name.upper()}": str(value) for name, value in settings.items()}
    worker_env = env | {"TEXTBLIND_DATA_DIR": str(folder("worker"))}
    with ExitStack() as running:
        start = running.enter_context
        start(stack.redis(redis_server, folder("redis"), redis_port))
        replicas = {
            host: start(servers.running(local(ENTRYPOINT + SERVE, {"0.0.0.0": host, "8000": port}), port, None, env))
            for host in HOSTS
        }
        start(servers.running(local(ENTRYPOINT + SERVICES["worker"]["command"]), 0, None, worker_env))
        monitor = start(stack.prometheus(prometheus, folder("prometheus"), [f"{host}:{port}" for host in HOSTS]))
        for host, replica in replicas.items():
            eventually(
                lambda host=host, p=replica.process: p.poll() or servers.answers(f"http://{host}:{port}/readyz"), 180
            )
            assert replica.process.poll() is None, replica.log.read_text()
        proxy = start(stack.proxy(haproxy, folder("proxy"), in_dns, port))
        eventually(lambda: servers.answers(f"{proxy.url}/readyz"))
        client = start(httpx.Client(base_url=proxy.url, timeout=60))
        yield SimpleNamespace(
            client=client,
            port=port,
            replicas=replicas,
            in_dns=in_dns,
            data=data,
            redis_url=redis_url,
            worker_env=worker_env,
            prometheus=monitor.url,
        )


@pytest.fixture
def classify(site, goose_cat):
    def send():
        files = {"image": goose_cat.read_bytes()}
        return site.client.post("/classify", files=files, data={"labels": ["cat", "goose"]}).status_code

    return send


def answering(site):
    """The replicas that the proxy uses now, told apart by their logs."""
    mark = secrets.token_hex(8)
    for _ in range(6):
        site.client.get("/openapi.json", headers={"X-Request-ID": mark})
    return [host for host, replica in site.replicas.items() if mark in replica.log.read_text()]


def exchange(url, request):
    url = httpx.URL(url)
    with socket.create_connection((url.host, url.port), timeout=10) as connection:
        connection.sendall(request)
        response = HTTPResponse(connection)
        response.begin()
        assert response.headers["Content-Type"] == "application/json"
        return response.status, Failure.model_validate_json(response.read()).error


def test_the_proxy_follows_replicas_as_they_come_and_go(site, classify):
    for hosts in HOSTS, HOSTS[:1], HOSTS:
        site.in_dns[:] = hosts
        eventually(lambda hosts=hosts: answering(site) == hosts)
        assert classify() == 200


def test_one_admin_token_opens_every_replica(site):
    token = (site.data / "admin-token").read_text().strip()
    for url in [*(f"http://{host}:{site.port}" for host in HOSTS), ""]:
        assert site.client.get(f"{url}/mine").status_code == 401
        assert site.client.get(f"{url}/mine", headers={"Authorization": f"Bearer {token}"}).status_code == 200


def test_a_body_near_the_limit_passes_the_proxy(site, goose_cat):
    padded = goose_cat.read_bytes().ljust(31 * MB, b"\0")
    response = site.client.post("/classify/batch", files=[("images", padded)] * 4, data={"labels": ["cat", "goose"]})
    assert [len(result["predictions"]) for result in response.json()["results"]] == [2] * 4


def test_the_api_refuses_a_body_before_the_proxy_has_it(site):
    head = f"POST /classify/batch HTTP/1.1\r\nHost: localhost\r\nContent-Length: {129 * MB}\r\n"
    status, error = exchange(site.client.base_url, f"{head}Content-Type: application/json\r\n\r\n{{".encode())
    assert (status, error.code) == (413, "too_large")
    assert "128 MB" in error.message


def test_the_proxys_own_errors_have_the_apis_shape(tmp_path):
    in_dns, request = [], b"GET /docs HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with (
        socket.create_server(("127.0.0.1", 0)) as dying,
        stack.proxy(program("haproxy"), tmp_path, in_dns, dying.getsockname()[1]) as proxy,
        ThreadPoolExecutor(1) as pool,
    ):
        status, error = exchange(proxy.url, request)
        assert (status, error.code) == (503, "unavailable")
        assert httpx.get(f"{proxy.url}/?key=hush").headers["Retry-After"] == "5"
        eventually(lambda: proxy.log.read_text().count('"status":503') == 2)
        assert "hush" not in proxy.log.read_text()

        def die_on_a_request():
            dying.settimeout(30)
            while True:
                with dying.accept()[0] as connection:
                    if b"/docs" in connection.recv(4096):
                        return
                    connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n")

        pool.submit(die_on_a_request)
        in_dns.append("127.0.0.1")
        eventually(lambda: servers.answers(f"{proxy.url}/readyz"))
        status, error = exchange(proxy.url, request)
        assert (status, error.code) == (502, "bad_gateway")
        eventually(lambda: '"status":502' in proxy.log.read_text())
        assert '"status":200' not in proxy.log.read_text()


def test_health_checks_tell_up_from_down(site):
    def passes(command, env=None):
        return subprocess.run(command, env=env, capture_output=True).returncode == 0

    assert passes(local(HEALTH_CHECK, {"127.0.0.1": HOSTS[0], "8000": site.port}))
    assert not passes(local(HEALTH_CHECK, {"127.0.0.1": HOSTS[0], "8000": site.port, "/readyz": "/mine"}))
    eventually(lambda: passes(local(SERVICES["worker"]["healthcheck"]["test"][1:]), site.worker_env))


def test_redis_keeps_what_it_acknowledges(site):
    expected = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
    with redis.Redis.from_url(site.redis_url, decode_responses=True) as client:
        assert {name: client.config_get(name)[name] for name in expected} == expected


def test_every_query_of_the_dashboard_and_the_rules_has_data(site, classify):
    def values(query):
        answer = httpx.get(f"{site.prometheus}/api/v1/query", params={"query": query}).raise_for_status().json()
        return [value for each in answer["data"]["result"] if math.isfinite(value := float(each["value"][1]))]

    panels = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
    # promtool feeds the rules with invented series, so only this shows that the server exports them.
    names = re.findall(r"(?:textblind[_:]|process_)[\w:]+", RULES.read_text())
    waiting = {query.replace("$__rate_interval", "1m") for query in panels + names}
    expected = {"textblind:replicas:ready": [2], "textblind_redis_up": [1, 1], "textblind_mining_workers": [1, 1]}

    token = {"Authorization": f"Bearer {(site.data / 'admin-token').read_text().strip()}"}
    site.client.put("/policies/shop", json={"rules": {"pet": {"any": ["cat"]}}}, headers=token).raise_for_status()

    def all_answered():
        assert classify() == 200
        assert site.client.post("/check", files={"image": png()}, data={"policy": "shop"}).is_success
        waiting.difference_update([query for query in waiting if values(query)])
        return not waiting and {query: values(query) for query in expected} == expected

    try:
        eventually(all_answered)
    finally:
        assert not waiting
    groups = httpx.get(f"{site.prometheus}/api/v1/rules").json()["data"]["groups"]
    assert {rule["health"] for group in groups for rule in group["rules"]} == {"ok"}


def test_stopping_a_replica_under_traffic_fails_no_request(site, classify):
    """Last, because it leaves one replica. The stopped one stays in DNS, as it does while it drains."""
    eventually(lambda: answering(site) == HOSTS)
    leaving, statuses = site.replicas[HOSTS[1]].process, []

    def send():
        for _ in range(20):
            statuses.append(classify())

    with ThreadPoolExecutor(4) as pool:
        senders = [pool.submit(send) for _ in range(4)]
        eventually(lambda: len(statuses) >= 8)
        leaving.terminate()
    assert [sender.exception() for sender in senders] == [None] * 4
    assert Counter(statuses) == {200: 80}
    assert leaving.wait(20) == 0
