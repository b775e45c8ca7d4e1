"""Runs inside the image: classifies the cat with the command and with the server. Reads `buildah inspect` on stdin."""

import base64
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.request import Request, urlopen

CAT = Path("/images/cat.jpg")
WRITABLE = "/data", "/models", "/tmp"  # the chart mounts these, and makes the rest read-only


def check(claim, holds, detail=""):
    if not holds:
        sys.exit(f"FAILED: {claim}\n{detail}")
    print(f"ok: {claim}", flush=True)


def check_answer(source, answer):
    labels = answer["label"], answer["undefended"]["label"]
    check(f"{source} answers cat, and goose without the defense", labels == ("cat", "goose"), answer)


def eventually(condition, process, seconds=600):
    deadline = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:
        if condition():
            return True
        time.sleep(3)
    return False


def succeeds(command, **options):
    return subprocess.run(command, capture_output=True, **options).returncode == 0


@contextmanager
def running(name, command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
            process.terminate()
            check(f"{name} ends with 0 after SIGTERM", process.wait(60) == 0, process.returncode)
        finally:
            process.kill()


def on_loopback(command, port):
    """The image's command, changed for a network that is the host's own."""
    return [each.replace("0.0.0.0", "127.0.0.1").replace("8000", str(port)) for each in command]


def check_worker(textblind):
    [redis] = (path for path in Path("/data/redis").iterdir() if path.is_socket())  # the running server's
    env = os.environ | {"TEXTBLIND_REDIS_URL": f"unix://{redis}"}
    with running("the worker", [*textblind, "worker"], env=env, stderr=subprocess.PIPE) as worker:
        check("the worker loads", any(b"Waiting for mining jobs" in line for line in worker.stderr))
        check("worker --check passes", eventually(lambda: succeeds([*textblind, "worker", "--check"], env=env), worker))


def check_server(config):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url, health_check = f"http://127.0.0.1:{port}", on_loopback(config["Healthcheck"]["Test"][1:], port)
    check("the health check fails with no server", not succeeds(health_check))
    with running("the server", on_loopback(config["Entrypoint"] + config["Cmd"], port)) as server:
        check("the health check passes", eventually(lambda: succeeds(health_check), server))
        check("the model is compiled", eventually(lambda: json.load(urlopen(f"{url}/readyz"))["compiled"], server))
        body = json.dumps({"image": base64.b64encode(CAT.read_bytes()).decode(), "labels": ["cat", "goose"]})
        request = Request(f"{url}/classify", body.encode(), {"Content-Type": "application/json"})
        check_answer("the server", json.load(urlopen(request)))
        check("the playground is served", b"<html" in urlopen(url).read())
        check_worker(config["Entrypoint"])


def files_of_this_user():
    skipped = [word for path in (*WRITABLE, "/dev", "/proc", "/sys") for word in ("-path", path, "-prune", "-o")]
    command = ["find", "/", *skipped, "-uid", str(os.getuid()), "-print"]
    return set(subprocess.run(command, capture_output=True, text=True).stdout.splitlines())


def main():
    config, before = json.load(sys.stdin)["Docker"]["config"], files_of_this_user()
    check("the user is not root", os.getuid() != 0)
    check("the requirements agree", succeeds(["pip", "check"]))
    command = [*config["Entrypoint"], "classify", CAT, "--label", "cat", "--label", "goose", "--json"]
    check_answer("classify", json.loads(subprocess.check_output(command)))
    check_server(config)
    written = files_of_this_user() - before
    check(f"nothing was written outside {', '.join(WRITABLE)}", not written, sorted(written))


if __name__ == "__main__":
    main()
