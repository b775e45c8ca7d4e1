from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from server.harness import serving
from textblind import Classifier, Settings


@pytest.fixture
def serve(small):
    """Starts a server on the small model, with the given settings."""
    with ExitStack() as stack:

        def start(**changes):
            settings = Settings(**small | {"precision": "fp32", "batch_size": 8} | changes)
            running = stack.enter_context(serving(settings))
            running.load(Classifier(settings=settings))
            return running

        yield start


@pytest.fixture(scope="module")
def api(small):
    """For tests that change no setting."""
    settings = Settings(**small, precision="fp32", batch_size=64)
    with serving(settings) as running:
        running.load(Classifier(settings=settings))
        yield running


@pytest.fixture
def background():
    with ThreadPoolExecutor(8) as pool:
        yield pool.submit
