import pytest

from server.harness import json_body, refusal
from textblind import Settings
from textblind.errors import InvalidInput


def post(api, **headers):
    return api.post("/classify", content=json_body(), headers={k.replace("_", "-"): v for k, v in headers.items()})


@pytest.mark.parametrize(
    "origin", ["https://evil.example", "null", "http://127.0.0.1:1", "http://localhost.evil.example"]
)
def test_another_origin_is_refused(api, origin):
    assert "TEXTBLIND_CORS_ORIGINS" in refusal(post(api, origin=origin), 403)
    refusal(api.options("/classify", headers={"Origin": origin, "Access-Control-Request-Method": "POST"}), 403)


def test_the_servers_own_pages_are_accepted_also_behind_a_proxy(api):
    assert post(api, origin=str(api.base_url).rstrip("/")).status_code == 200
    assert post(api, origin="https://shop.example", sec_fetch_site="same-origin").status_code == 200
    assert post(api, origin="http://shop.example", x_forwarded_host="shop.example").status_code == 200


@pytest.mark.parametrize(
    "host", ["evil.example", "localhost.evil.example:80", "10.0.0.1", "127.0.0.1.evil.example", "["]
)
def test_a_foreign_host_is_refused_even_from_its_own_origin(api, host):
    response = post(api, host=host, origin=f"http://{host}", sec_fetch_site="same-origin")
    assert "TEXTBLIND_ALLOWED_HOSTS" in refusal(response, 403)


@pytest.mark.parametrize("host", ["localhost:8000", "LOCALHOST.", "app.localhost", "[::1]:8000", "127.0.0.2"])
def test_every_name_of_loopback_is_accepted(api, host):
    assert post(api, host=host).status_code == 200


def test_the_settings_allow_others(serve):
    api = serve(cors_origins="https://Shop.example/, http://b.example:81", allowed_hosts="api.example:8000,*.b.example")
    answer = post(api, origin="https://shop.example", host="api.example")
    assert (answer.status_code, answer.headers["access-control-allow-origin"]) == (200, "https://shop.example")
    assert "X-Textblind-Circuit" in answer.headers["access-control-expose-headers"]
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    assert api.options("/classify", headers={"Origin": "http://b.example:81", **asking}).is_success
    assert [post(api, host=host).status_code for host in ("a.b.example", "c.example")] == [200, 403]
    refusal(post(api, origin="http://shop.example"), 403)


def test_an_origin_that_no_browser_sends_is_a_wrong_setting():
    with pytest.raises(InvalidInput, match="cors_origins: each must be like https"):
        Settings.read(cors_origins="shop.example")
