"""A real S3 server on loopback, SeaweedFS, for benchmarks and tests. A proxy before it can add delays and faults."""

import json
import socket
import socketserver
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread

from pyarrow import fs
from tenacity import retry, stop_after_delay, wait_fixed

import servers

KEY, SECRET = "textblind", "not-a-secret"
PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
REFUSAL = b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n"  # which the client library does not retry by itself


class Storage(socketserver.ThreadingTCPServer):
    """The proxy. `delay` is added to every request, and one for which `refuses` is true gets a 403."""

    daemon_threads, request_queue_size = True, 128

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", 0), Relay)
        self.port, self.delay = port, 0.0
        self.refuses: Callable[[bytes], bool] = lambda request: False
        self._direct = fs.S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            region="us-east-1",
            endpoint_override=f"http://127.0.0.1:{port}",
            allow_bucket_creation=True,
        )

    @property
    def environment(self) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server_address[1]}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
        }

    def upload(self, bucket: str, files: Mapping[str, bytes]) -> None:
        @retry(stop=stop_after_delay(120), wait=wait_fixed(0.5), reraise=True)  # it answers before it can store
        def put(key: str) -> None:
            with self._direct.open_output_stream(f"{bucket}/{key}", compression=None) as file:
                file.write(files[key])

        retry(stop=stop_after_delay(120), wait=wait_fixed(0.5), reraise=True)(self._direct.create_dir)(bucket)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(put, files))


class Relay(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        with socket.create_connection(("127.0.0.1", self.server.port)) as storage, suppress(OSError):
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            Thread(target=self._answer, args=[storage], daemon=True).start()
            while request := self.request.recv(2**16):  # a request to read or list has no body, and comes whole
                time.sleep(self.server.delay)
                self.request.sendall(REFUSAL) if self.server.refuses(request) else storage.sendall(request)

    def _answer(self, storage: socket.socket) -> None:
        with suppress(OSError):
            while data := storage.recv(2**20):
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_RDWR)


@contextmanager
def storage(weed: str = "weed") -> Iterator[Storage]:
    """Set AWS_EC2_METADATA_DISABLED=true first, or Amazon's library looks for the cloud's metadata service."""
    ports = dict(zip(PORTS, servers.free_ports(len(PORTS)), strict=True))
    with tempfile.TemporaryDirectory() as folder:
        user = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        Path(folder, "users.json").write_text(json.dumps({"identities": [user]}))
        options = ports | {
            **{"dir": folder, "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "master.telemetry": "false"},
            **{"s3": "true", "s3.config": f"{folder}/users.json", "s3.port.iceberg": 0},
            **{"filer.localSocket": f"{folder}/filer", "s3.localSocket": f"{folder}/s3"},
            **{"master.volumeSizeLimitMB": 256, "volume.max": 100, "volume.preStopSeconds": 0},
        }
        command = [weed, "server", *(f"-{name}={value}" for name, value in options.items())]
        with servers.running(command, ports["s3.port"], "/status") as server, Storage(ports["s3.port"]) as proxy:
            Thread(target=proxy.serve_forever, daemon=True).start()
            try:
                yield proxy
            finally:
                proxy.shutdown()
                server.process.kill()  # it takes long to stop politely, and its files are thrown away
