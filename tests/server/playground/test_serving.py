"""How the pages reach a browser, and Swagger UI."""

import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from zipfile import ZipFile

import pytest
from playwright.sync_api import expect

from inputs.pictures import png
from server.harness import refusal

PROJECT = Path(__file__).parents[3]
PREFIX = "/tools/textblind"


@pytest.fixture
def proxied(site):
    """The site under a path, behind a proxy that strips the path and does not say so."""

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            answer = site.request(self.command, self.path.removeprefix(PREFIX), content=body, headers={**self.headers})
            self.send_response_only(answer.status_code)
            for name, value in answer.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.content)

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}{PREFIX}"
        proxy.shutdown()


def test_swagger_ui_uploads_a_file_with_its_default_values(visit, site):
    docs, expected = visit(site, "docs"), site.classify().json()
    assert docs.try_it_out("/classify", file=png()) == expected
    assert docs.try_it_out("/classify/batch", file=png()) == {"results": [expected]}
    assert docs.try_it_out("/embed", file=png()) == site.post("/embed", files={"images": png()}).json()


def test_swagger_ui_says_that_a_file_is_missing_and_sends_no_hidden_one(visit, site):
    docs = visit(site, "docs")
    for path in "/classify", "/classify/batch":
        assert "image" in docs.try_it_out(path, status=422)["error"]["message"]
    assert list(docs.try_it_out("/check", file=png())["rules"]) == ["weapon"]


def test_both_pages_work_behind_a_proxy_under_a_path(visit, proxied):
    visitor = visit(proxied)
    visitor.settled()
    expect(visitor["#snippet"]).to_contain_text(f"curl {proxied}/classify")
    visitor.page.get_by_role("link", name="API docs").click()
    assert visitor.try_it_out("/classify", "application/json")["label"] in ("cat", "goose")


def test_the_pages_allow_only_their_own_files(site):
    for path in "/", "/docs", "/playground/index.html":
        policy = site.get(path).headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy
        assert {source for rule in policy.split(";") for source in rule.split()[1:]} == {"'none'", "'self'", "data:"}


def test_only_the_static_files_are_served_and_browsers_revalidate_them(site):
    for name in "missing.js", "pages.py", "..%2Fpages.py", "%2E%2E", "%00", "x" * 500:
        refusal(site.get(f"/playground/{name}"), 404)
    script = site.get("/playground/main.js")
    assert script.headers["Cache-Control"] == "no-cache"
    assert site.get("/playground/main.js", headers={"If-None-Match": script.headers["ETag"]}).status_code == 304


def test_a_preview_keeps_to_the_servers_limits(serve, tiny):
    site = serve(tiny(max_image_pixels=1_000))
    assert "megapixels" in refusal(site.post("/playground/api/preview", files={"image": png()}), 413)
    with site.engine.queue.hold(site.engine.queue.capacity):
        refusal(site.post("/playground/api/preview", files={"image": png()}), 429)
    site.wait_for_empty_budgets()


def test_the_wheel_holds_every_static_file(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, PROJECT], check=True)
    static = "textblind/server/playground/static"
    with ZipFile(*tmp_path.glob("*.whl")) as wheel:
        packed = {name for name in wheel.namelist() if name.startswith(static)}
    assert packed == {f"{static}/{file.name}" for file in (PROJECT / "app" / static).iterdir()}
