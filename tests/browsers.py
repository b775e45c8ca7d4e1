"""Real browsers."""

import pytest
from playwright.sync_api import sync_playwright

from programs import program


# No longer than a module, for Playwright keeps an event loop running on this thread.
@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request):
    with sync_playwright() as playwright:
        if request.param == "firefox":  # the stock program, through WebDriver BiDi
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=program("firefox", "firefox-esr"))
        else:
            chromium = program("chromium", "chromium-browser")
            yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
