from contextlib import ExitStack

import pytest

from server.harness import serving
from server.playground.visitor import Visitor
from textblind import Classifier, Settings
from textblind.models.backbone import Backbone


@pytest.fixture
def visit(browser):
    """Opens a page. A script error, a breach of its security policy or a request to another site fails the test."""
    visitors = []

    def open_page(site, path="", **options):
        url = str(getattr(site, "base_url", site)).rstrip("/") + "/"
        context = browser.new_context(**{"viewport": {"width": 1280, "height": 900}} | options)
        visitors.append(visitor := Visitor(context.new_page(), url))
        visitor.page.goto(url + path)
        return visitor

    yield open_page
    for visitor in visitors:
        visitor.page.context.close()
        assert not visitor.faults
        assert not [each.url for each in visitor.requests if not each.url.startswith((visitor.url, "data:", "blob:"))]


@pytest.fixture(scope="session")
def tiny(reader, reader_circuit):
    """Makes a classifier on the tiny model that reads, with the given settings."""
    backbone = Backbone.load(Settings(model=reader.model, precision="fp32"))
    return lambda **changes: Classifier(backbone, settings=Settings(compile=False, **changes), circuit=reader_circuit)


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def start(classifier, loaded=True):
            running = stack.enter_context(serving(classifier.settings))
            if loaded:
                running.load(classifier)
            return running

        yield start


@pytest.fixture(scope="module")
def site(tiny):
    """For tests that change no setting."""
    classifier = tiny()
    with serving(classifier.settings) as running:
        running.load(classifier)
        yield running


@pytest.fixture
def visitor(visit, site):
    visitor = visit(site)
    visitor.settled()
    return visitor
