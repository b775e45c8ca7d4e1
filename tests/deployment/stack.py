"""The compose stack as local processes: the shipped commands and config files, with loopback addresses put in."""

import json
import re
import socket
import socketserver
import struct
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import yaml

import servers

ROOT = Path(__file__).parents[2]
DOCKER = ROOT / "docker"
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
DASHBOARD = json.loads((DOCKER / "grafana/dashboards/textblind.json").read_text())
RULES = DOCKER / "prometheus/rules.yml"
ALERTS = re.findall(r"- alert: (\w+)", RULES.read_text())
HEALTH_CHECK, ENTRYPOINT, SERVE = (
    json.loads(re.search(rf"^{instruction} (\[.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[1])
    for instruction in (" +CMD", "ENTRYPOINT", "CMD")
)


def substitute(text, replacements):
    for old, new in replacements.items():
        assert old in text, f"{old} is no longer in the shipped file"
        text = text.replace(old, str(new))
    return text


def local(command, replacements=None):
    """A command of the image, as this environment runs it."""
    name, *arguments = json.loads(substitute(json.dumps(command), replacements or {}))
    return [Path(sys.executable).with_name(name), *arguments]


@contextmanager
def dns(addresses):
    """Plays Docker's DNS: `api` has whichever addresses the list holds at that moment. Gives its own port."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            query, server = self.request
            question = query[12 : query.index(0, 12) + 5]
            found = list(addresses) if question == b"\3api\0\0\1\0\1" else []
            header = query[:2] + struct.pack("!5H", 0x8180, 1, len(found), 0, 0)
            records = (struct.pack("!3HIH", 0xC00C, 1, 1, 600, 4) + socket.inet_aton(each) for each in found)
            server.sendto(header + question + b"".join(records), self.client_address)

    with socketserver.UDPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@contextmanager
def proxy(haproxy, folder, addresses, api_port):
    with dns(addresses) as dns_port:
        port, config = servers.free_port(), folder / "haproxy.cfg"
        replacements = {
            "127.0.0.11:53": f"127.0.0.1:{dns_port}",
            "0.0.0.0:8000": f"127.0.0.1:{port}",
            "api:8000": f"api:{api_port}",
        }
        config.write_text(substitute((DOCKER / "proxy/haproxy.cfg").read_text(), replacements))
        (folder / "errors").symlink_to(DOCKER / "proxy/errors")
        with servers.running([haproxy, "-W", "-db", "-f", config], port, health_path("proxy")) as server:
            yield server


def prometheus(binary, folder, targets):
    """Its DNS discovery reads /etc/resolv.conf and nothing else, so the replicas are listed instead."""
    config = yaml.safe_load((DOCKER / "prometheus/prometheus.yml").read_text())
    [job] = config["scrape_configs"]
    del job["dns_sd_configs"]
    job["static_configs"] = [{"targets": targets}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    (folder / RULES.name).symlink_to(RULES)
    port = servers.free_port()
    flags = [re.sub("=(/etc)?/prometheus", f"={folder}", flag) for flag in SERVICES["prometheus"]["command"]]
    return servers.running([binary, *flags, f"--web.listen-address=127.0.0.1:{port}"], port, health_path("prometheus"))


def redis(binary, folder, port):
    _, *flags = SERVICES["redis"]["command"]
    return servers.running([binary, *flags, "--bind", "127.0.0.1", "--port", port, "--dir", folder], port, None)


def health_path(service):
    return "/" + SERVICES[service]["healthcheck"]["test"][-1].split("/", 3)[3]
