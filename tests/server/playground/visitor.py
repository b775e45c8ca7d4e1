"""A person at the playground."""

import base64
import json
from io import BytesIO

import pytest
from PIL import Image
from playwright.sync_api import expect

from server.harness import PATIENCE

expect.set_options(timeout=1000 * PATIENCE)

# For what Playwright cannot emulate or grant in a stock Firefox.
chromium_only = pytest.mark.parametrize("browser", ["chromium"], indirect=True)


class Visitor:
    def __init__(self, page, url):
        self.page, self.url, self.requests, self.faults, self._answers = page, url, [], [], []
        page.set_default_timeout(1000 * PATIENCE)
        page.on("request", lambda request: self.requests.append(request))
        page.on("response", lambda response: response.url.endswith("/classify") and self._answers.append(response))
        page.on("pageerror", lambda error: self.faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and self.faults.append(line.text))

    def __getitem__(self, selector):
        return self.page.locator(selector)

    def settled(self):
        """The server's last answer, once the page shows it and has nothing more to ask."""
        self["#answer[aria-busy=false] #results:not(.stale)"].wait_for()
        return self._answers[-1].json()

    @property
    def questions(self):
        return sum(request.url.endswith("/classify") for request in self.requests)

    def scores(self, side):
        labels, cells = self["#scores th"].all_text_contents(), self[f"#scores .{side}"].all_text_contents()
        return {label: int(cell.removesuffix("%")) / 100 for label, cell in zip(labels, cells, strict=True)}

    def pick(self, content, name="photo"):
        self["#file"].set_input_files({"name": name, "mimeType": "application/octet-stream", "buffer": content})

    def show(self, content, name="photo"):
        self.pick(content, name)
        expect(self["#photo-name"]).to_have_text(name)
        return self.settled()

    def enter(self, field, secret):
        self[field].fill(secret)
        self[field].press("Enter")

    def saved(self):
        if self.page.context.browser.browser_type.name == "firefox":  # Playwright does not see its downloads
            url = self["#picture"].evaluate("(canvas) => canvas.toDataURL('image/jpeg', 0.92)")
            return base64.b64decode(url.partition(",")[2])
        with self.page.expect_download() as download:
            self["#download"].click()
        assert download.value.suggested_filename == "picture.jpg"
        return download.value.path().read_bytes()

    def picture(self):
        return Image.open(BytesIO(self.saved()))

    def note_centre(self):
        box = self["#note"].bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def traces(self):
        """Everywhere that a secret could be left, as one text."""
        fields = self.page.evaluate("[...document.querySelectorAll('input')].map((input) => input.value)")
        stores = self.page.evaluate("JSON.stringify([localStorage, sessionStorage, location.href])")
        urls = [request.url for request in self.requests]
        return str([self.page.content(), fields, stores, self.page.context.storage_state(indexed_db=True), urls])

    def try_it_out(self, path, media_type="multipart/form-data", file=None, status=200, choices=None):
        """At /docs: Swagger UI's answer to its own default values."""
        route = self[f'.opblock-post:has([data-path="{path}"])']
        if route.locator(".opblock-summary-control").get_attribute("aria-expanded") != "true":
            route.locator(".opblock-summary-control").click()
        route.get_by_role("button", name="Try it out").click()
        route.locator(".parameters input, textarea").first.wait_for()
        route.get_by_label("Request content type").select_option(media_type)
        for name, value in (choices or {}).items():
            route.locator(f'[data-property-name="{name}"] select').select_option(value)
        if file:
            route.locator("[type=file]").set_input_files({"name": "a.png", "mimeType": "image/png", "buffer": file})
        route.get_by_role("button", name="Execute").click()
        answer = route.locator(".live-responses-table .response")
        assert answer.locator(".response-col_status").text_content()[:3] == str(status), answer.text_content()
        return json.loads(answer.locator(".highlight-code pre").text_content())
