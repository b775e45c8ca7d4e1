from contextlib import ExitStack, contextmanager

import pytest

import servers
from cluster import TOKEN, Admin, RedisServer
from textblind.defended.circuit_files import CircuitFiles


@pytest.fixture(scope="session")
def photos(reader):
    return [file.read_bytes() for file in sorted(reader.photos.iterdir())]


@pytest.fixture(scope="module")
def redis_server(tmp_path_factory):
    server = RedisServer(tmp_path_factory.mktemp("redis"))
    server.start()
    yield server
    server.kill()


@pytest.fixture(scope="session")
def replica(reader, reader_circuit, tmp_path_factory):
    """Starts a server. A new data folder gets a circuit, so that the server need not mine its own."""

    @contextmanager
    def start(data_dir=None, **settings):
        data_dir = data_dir or tmp_path_factory.mktemp("replica")
        if not CircuitFiles(data_dir, reader_circuit.fingerprint).kept():
            CircuitFiles(data_dir, reader_circuit.fingerprint).keep(reader_circuit)
        settings = {"model": reader.model, "data_dir": data_dir, "compile": False, "admin_token": TOKEN} | settings
        with ExitStack() as stack:
            server = stack.enter_context(servers.textblind(**settings))
            token = settings["admin_token"] or (data_dir / "admin-token").read_text().strip()
            yield stack.enter_context(Admin(server, reader.words, token))

    return start
