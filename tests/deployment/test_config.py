"""The shipped files, as Compose and promtool read them."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from deployment.stack import ALERTS, DASHBOARD, DOCKER, ROOT, SERVE, SERVICES
from programs import program
from textblind import Settings
from textblind.schemas import Failure
from textblind.server.metrics import Metrics

SECRETS = {"TEXTBLIND_ADMIN_TOKEN", "TEXTBLIND_API_KEY", "TEXTBLIND_API_KEYS"}


@pytest.fixture
def compose(compose_command, tmp_path):
    (empty := tmp_path / "env").touch()  # in place of the developer's .env

    def services(*overrides, **variables):
        files = [f"--file={name}" for name in ("docker-compose.yml", *overrides)]
        command = [*compose_command, f"--env-file={empty}", *files, "config"]
        env = {name: os.environ[name] for name in ("PATH", "HOME")} | variables
        return yaml.safe_load(subprocess.check_output(command, cwd=ROOT, env=env))["services"]

    return services


def published(services):
    def address(port):  # Compose 1 prints a string
        return port.rpartition(":")[0] if isinstance(port, str) else f"{port['host_ip']}:{port['published']}"

    return [(name, address(port)) for name, service in sorted(services.items()) for port in service.get("ports", [])]


def test_ports_bind_to_loopback_unless_told_otherwise(compose):
    monitoring = [("grafana", "127.0.0.1:3000"), ("prometheus", "127.0.0.1:9090")]
    assert published(compose()) == [*monitoring, ("proxy", "127.0.0.1:8000")]
    assert published(compose(API_BIND="0.0.0.0", API_PORT="80")) == [*monitoring, ("proxy", "0.0.0.0:80")]


def test_only_the_api_and_the_worker_reach_redis(compose):
    services = compose()
    networks = set(services["redis"]["networks"])
    neighbours = {name for name, service in services.items() if networks & set(service.get("networks", ["default"]))}
    assert neighbours == {"api", "worker", "redis"}


def test_every_service_restarts_and_has_no_fixed_secret(compose):
    services = compose()
    assert {service["restart"] for service in services.values()} == {"unless-stopped"}
    variables = [each for service in services.values() for each in service.get("environment", {}).items()]
    assert [name for name, value in variables if value and re.search("_(TOKEN|KEY|PASSWORD)$", name)] == []
    assert services["grafana"]["environment"]["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"


def test_every_setting_reaches_the_containers(compose):
    """A new setting needs a line under `x-settings` in docker-compose.yml, or it would be ignored in silence."""
    given = {f"TEXTBLIND_{name.upper()}": name for name in Settings.model_fields if name != "data_dir"}
    services = compose(**given, TEXTBLIND_DATA_DIR="/a/folder/on/the/host")
    api, worker = ({k: v for k, v in services[name]["environment"].items() if v} for name in ("api", "worker"))
    assert api == given
    assert worker == {name: value for name, value in given.items() if name not in SECRETS}


def test_the_gpu_override_changes_the_wheels_and_asks_for_the_device(compose):
    plain, gpu = compose(), compose("docker/compose.gpu.yml")
    for name in "api", "worker":
        assert "deploy" not in plain[name]
        assert gpu[name]["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
        assert gpu[name]["environment"]["TEXTBLIND_DEVICE"] == "cuda"
        assert gpu[name]["build"]["args"] == {"TORCH_INDEX": "https://pypi.org/simple"}
        assert Path(gpu[name]["build"]["context"]) == ROOT


def test_mounted_files_exist():
    """Docker would mount an empty folder in place of a missing file."""
    sources = [volume.partition(":")[0] for service in SERVICES.values() for volume in service.get("volumes", [])]
    assert {(ROOT / source).exists() for source in sources if source.startswith(".")} == {True}


def test_every_error_page_of_the_proxy_has_the_apis_shape():
    pages = re.findall(r"errorfile (\d+) (\S+)", (DOCKER / "proxy/haproxy.cfg").read_text())
    assert {"400", "408", "500", "502", "503", "504"} <= dict(pages).keys()
    for status, file in pages:
        head, _, body = (DOCKER / "proxy" / file).read_text().partition("\n\n")
        assert re.match(rf"HTTP/1.1 {status} .*\nContent-Type: application/json\n", head)
        assert Failure.model_validate_json(body).error.message


def test_prometheus_looks_up_every_replica():
    config = DOCKER / "prometheus/prometheus.yml"
    subprocess.run([program("promtool"), "check", "config", config], check=True)
    [lookup] = yaml.safe_load(config.read_text())["scrape_configs"][0]["dns_sd_configs"]
    assert (lookup["names"], lookup["type"], str(lookup["port"])) == (["api"], "A", SERVE[-1])


def test_every_alert_fires_and_stays_quiet():
    file = DOCKER / "prometheus/rules.test.yml"
    subprocess.run([program("promtool"), "test", "rules", file], check=True)
    cases = [case for test in yaml.safe_load(file.read_text())["tests"] for case in test["alert_rule_test"]]
    covered = {(case["alertname"], "exp_alerts" in case) for case in cases}
    assert covered == {(alert, fires) for alert in ALERTS for fires in (True, False)}


def test_the_manual_lists_every_alert():
    assert re.findall(r"^\| `(Textblind\w+)`", (ROOT / "docs/deployment.md").read_text(), re.MULTILINE) == ALERTS


def test_the_manual_lists_every_metric():
    listed = re.findall(r"^\| `([a-z_]+?)(?:_total)?[{`]", (ROOT / "docs/deployment.md").read_text(), re.MULTILINE)
    served = {family.name for family in Metrics()._registry.collect() if family.name.startswith("textblind_")}
    assert served <= {f"textblind_{name}" for name in listed}


def test_grafana_is_pointed_at_the_dashboard_and_at_prometheus():
    [source] = yaml.safe_load((DOCKER / "grafana/datasources.yml").read_text())["datasources"]
    [provider] = yaml.safe_load((DOCKER / "grafana/dashboards.yml").read_text())["providers"]
    scraping = yaml.safe_load((DOCKER / "prometheus/prometheus.yml").read_text())["global"]
    assert {panel["datasource"]["uid"] for panel in DASHBOARD["panels"]} == {source["uid"]}
    assert source["jsonData"]["timeInterval"] == scraping["scrape_interval"]
    assert f"./docker/grafana/dashboards:{provider['options']['path']}:ro" in SERVICES["grafana"]["volumes"]
