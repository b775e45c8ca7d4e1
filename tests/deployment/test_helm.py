"""The Helm chart, installed on a real API server."""

import json
import os
import re
import subprocess
import tomllib
from unittest import mock

import pytest
import redis
import yaml
from starlette.responses import Response
from starlette.testclient import TestClient
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

import servers
from deployment import stack
from deployment.kubernetes import Namespace, control_plane, eventually, expand
from programs import program
from textblind import Settings
from textblind.server.http.browsers import BrowserGuard

CHART = stack.DOCKER / "helm/textblind"
MANUAL = (stack.ROOT / "docs/kubernetes.md").read_text()
IMAGE = {"image": "registry.example/textblind:1"}
INGRESS = {"enabled": True, "hosts": ["api.example"]}
EVERYTHING = {
    "imagePullSecrets": ["registry"],
    "settings": {
        "ALLOWED_HOSTS": "other.example",
        "ALLOWED_DEFENSES": ["selective", "redirect"],
        "COMPILE": False,
        "FRONT_ENDS": 0,
        "MAX_BYTES_IN_FLIGHT": 2**29,
        "SHUTDOWN_GRACE": 90,
        "TRUSTED_PROXIES": ["10.244.0.0/16"],
        "UPLOAD_TIMEOUT": 1.5,
    },
    "secrets": {
        "given": {"API_KEYS": "shop:one,search:two"},
        "existing": {"name": "mine", "keys": ["ADMIN_TOKEN", "HF_TOKEN", "REDIS_URL"]},
    },
    "server": {
        "gpus": 1,
        "podAnnotations": {"team": "search"},
        "scheduling": {"tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}]},
    },
    "extraEnv": [{"name": "HF_HUB_OFFLINE", "value": "1"}],
    "extraVolumes": [{"name": "circuit", "configMap": {"name": "circuit"}}],
    "extraVolumeMounts": [{"name": "circuit", "mountPath": "/circuit"}],
    "modelCache": {"create": True, "storageClass": "shared"},
    "service": {"type": "NodePort", "port": 80},
    "ingress": INGRESS | {"className": "traefik"},
    "autoscaler": {"enabled": True},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "alerts": {"enabled": True},
}
MINE = {"ADMIN_TOKEN": "token", "HF_TOKEN": "hf", "REDIS_URL": "rediss://:password@redis.example:6380/2"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("kubernetes")


@pytest.fixture(scope="module")
def helm(folder):
    def run(*arguments, values=None):
        command = [program("helm"), *map(str, arguments), *(["--values=-"] if values is not None else [])]
        env = {"HOME": str(folder), "KUBECONFIG": str(folder / "kubeconfig")}  # never the developer's cluster
        return subprocess.run(
            command, input=json.dumps(IMAGE | (values or {})), env=env, capture_output=True, text=True
        )

    return run


@pytest.fixture(scope="module")
def cluster(folder):
    with control_plane(folder) as client:
        yield client


@pytest.fixture(scope="module")
def install(helm):
    def run(namespace, values, release="textblind", chart=CHART):
        result = helm("upgrade", "--install", release, chart, "--namespace", namespace.name, values=values)
        assert result.returncode == 0 and "warning" not in result.stderr.lower(), result.stderr
        return namespace

    return run


@pytest.fixture(scope="module")
def plain(cluster, install):
    return install(Namespace(cluster, "plain"), {})


@pytest.fixture(scope="module")
def full(cluster, install):
    namespace = Namespace(cluster, "full")
    namespace.create("secrets", {"metadata": {"name": "mine"}, "stringData": MINE}).raise_for_status()
    return install(namespace, EVERYTHING, release="shop")


def container(pod):
    [only] = pod["spec"]["containers"]
    return only


def settings_of(namespace, component):
    variables = namespace.environment(namespace.one("deployments", component)["spec"]["template"])
    with mock.patch.dict(os.environ, variables, clear=True):
        return Settings.read()


def selected(namespace, labels):
    return {pod["metadata"]["labels"]["app.kubernetes.io/component"] for pod in namespace.all("pods", labels)}


def test_the_restricted_level_admits_every_pod_and_refuses_one_that_is_root(plain, full):
    pods = [plain.one("pods", each) for each in ("server", "worker", "redis")]
    pods += [full.one("pods", each) for each in ("server", "worker")]
    for pod in pods:
        assert container(pod)["securityContext"]["readOnlyRootFilesystem"]
        assert (pod["spec"]["enableServiceLinks"], pod["spec"]["automountServiceAccountToken"]) == (False, False)
    as_root = pods[0]["spec"] | {"securityContext": pods[0]["spec"]["securityContext"] | {"runAsUser": 0}}
    refusal = plain.create("pods", {"metadata": {"name": "root"}, "spec": as_root})
    assert refusal.status_code == 403 and "runAsUser=0" in refusal.text


def test_the_pods_match_the_image(plain):
    dockerfile = (stack.ROOT / "Dockerfile").read_text()
    volumes = json.loads(re.search(r"^VOLUME (.*)", dockerfile, re.MULTILINE)[1])
    assert container(plain.one("pods", "server"))["args"] == stack.SERVE
    for pod in plain.one("pods", "server"), plain.one("pods", "worker"):
        assert f"\nUSER {pod['spec']['securityContext']['runAsUser']}\n" in dockerfile
        assert {mount["mountPath"] for mount in container(pod)["volumeMounts"]} == {*volumes, "/tmp"}
    worker, in_compose = container(plain.one("pods", "worker")), stack.SERVICES["worker"]
    assert worker["args"] == in_compose["command"]
    assert worker["readinessProbe"]["exec"]["command"] == in_compose["healthcheck"]["test"][1:]


def test_a_server_gets_the_documented_memory(plain):
    [size] = re.findall(r"Give the server (\d+) GB", (stack.ROOT / "docs/configuration.md").read_text())
    resources = container(plain.one("pods", "server"))["resources"]
    assert resources["requests"]["memory"] == resources["limits"]["memory"] == f"{size}Gi"


def test_no_probe_ends_a_server_that_is_still_loading(plain):
    server = container(plain.one("pods", "server"))
    paths = [server[f"{probe}Probe"]["httpGet"]["path"] for probe in ("startup", "liveness", "readiness")]
    assert paths == ["/healthz", "/healthz", "/readyz"]


def test_a_server_may_finish_its_requests(plain, full):
    for namespace, grace in (plain, Settings().shutdown_grace), (full, 90):
        pod = namespace.one("pods", "server")
        _, pause = container(pod)["lifecycle"]["preStop"]["exec"]["command"]
        assert settings_of(namespace, "server").shutdown_grace == grace
        assert pod["spec"]["terminationGracePeriodSeconds"] > int(pause) + grace


def test_the_app_reads_the_settings_as_they_were_given(full):
    for component in "server", "worker":
        settings = settings_of(full, component)
        assert (settings.compile, settings.front_ends, settings.upload_timeout) == (False, 0, 1.5)
        assert (settings.max_bytes_in_flight, settings.allowed_defenses) == (2**29, ("selective", "redirect"))
        assert settings.redis_url.get_secret_value() == MINE["REDIS_URL"]
        variables = full.environment(full.one("pods", component))
        assert (variables["HF_TOKEN"], variables["HF_HUB_OFFLINE"]) == ("hf", "1")


def test_only_servers_hold_the_token_and_the_keys(full):
    server, worker = settings_of(full, "server"), settings_of(full, "worker")
    assert server.admin_token.get_secret_value() == "token"
    assert {name: key.get_secret_value() for name, key in server.api_keys.items()} == {"shop": "one", "search": "two"}
    assert (worker.admin_token, worker.api_keys) == (None, {})


def test_every_setting_can_be_given():
    """A new setting needs its name in values.schema.json, which refuses the names that it does not know."""
    schema = json.loads((CHART / "values.schema.json").read_text())
    named = {*schema["properties"]["settings"]["propertyNames"]["enum"]}
    secrets = {"ADMIN_TOKEN", "API_KEY", "API_KEYS", "REDIS_URL"}
    assert named == {name.upper() for name in Settings.model_fields} - secrets - {"DATA_DIR", "DEVICE"}
    assert secrets <= {*schema["definitions"]["secret"]["enum"]}


def test_only_a_pod_with_a_gpu_is_told_to_use_one(full):
    limits = [container(full.one("pods", each))["resources"]["limits"] for each in ("server", "worker")]
    assert [each.get("nvidia.com/gpu") for each in limits] == ["1", None]
    assert [settings_of(full, each).device for each in ("server", "worker")] == ["cuda", "cpu"]


def test_servers_and_workers_share_the_model_cache(full):
    [claim] = full.all("persistentvolumeclaims")
    assert (claim["spec"]["accessModes"], claim["spec"]["storageClassName"]) == (["ReadWriteMany"], "shared")
    for component in "server", "worker":
        volumes = {each["name"]: each for each in full.one("pods", component)["spec"]["volumes"]}
        assert volumes["models"]["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("10.244.1.7:8000", 200),  # as a probe and a scrape name it
        ("api.example", 200),
        ("other.example", 200),
        ("shop-textblind", 200),
        ("shop-textblind.full.svc.cluster.local:80", 200),
        ("evil.example", 403),
    ],
)
def test_allowed_hosts_leaves_in_the_clusters_own_names(full, host, status):
    guard = BrowserGuard(Response(), settings_of(full, "server"), on_loopback=False)
    assert TestClient(guard, "http://10.244.1.7:8000").get("/readyz", headers={"Host": host}).status_code == status


@pytest.mark.parametrize(("peer", "caller"), [("10.244.0.3", "203.0.113.9"), ("192.0.2.1", "192.0.2.1")])
def test_only_the_ingress_controller_may_name_the_caller(full, peer, caller):
    async def echo(scope, receive, send):
        await Response(scope["client"][0])(scope, receive, send)

    app = ProxyHeadersMiddleware(echo, list(settings_of(full, "server").trusted_proxies))
    answer = TestClient(app, client=(peer, 1)).get("/", headers={"X-Forwarded-For": "198.51.100.1, 203.0.113.9"})
    assert answer.text == caller


def test_the_ingress_has_tls_and_leads_to_the_servers_alone(full):
    ingress, service = full.one("ingresses", "server")["spec"], full.one("services", "server")
    [rule], [port] = ingress["rules"], service["spec"]["ports"]
    assert ingress["tls"] == [{"hosts": [rule["host"]], "secretName": "shop-textblind-tls"}]
    target = {"name": service["metadata"]["name"], "port": {"name": port["name"]}}
    assert [path["backend"]["service"] for path in rule["http"]["paths"]] == [target]
    assert port["targetPort"] == container(full.one("pods", "server"))["ports"][0]["name"]
    full.one("pods", "worker")
    assert selected(full, service["spec"]["selector"]) == {"server"}
    assert selected(full, full.one("poddisruptionbudgets", "server")["spec"]["selector"]["matchLabels"]) == {"server"}


def test_an_outside_redis_replaces_the_charts(full):
    assert full.all("statefulsets") == full.all("networkpolicies") == []


def test_only_servers_and_workers_reach_redis(plain):
    for component in "server", "worker", "redis":
        plain.one("pods", component)
    policy = plain.one("networkpolicies", "redis")["spec"]
    [rule] = policy["ingress"]
    assert selected(plain, policy["podSelector"]["matchLabels"]) == {"redis"}
    assert [list(peer) for peer in rule["from"]] == [["podSelector"]] * 2
    assert [selected(plain, peer["podSelector"]["matchLabels"]) for peer in rule["from"]] == [{"server"}, {"worker"}]


def test_redis_runs_as_in_compose_and_needs_the_password_that_the_servers_have(plain, tmp_path):
    pod, service, port = plain.one("pods", "redis"), plain.one("services", "redis"), servers.free_port()
    spec, variables, in_compose = container(pod), plain.environment(pod), stack.SERVICES["redis"]
    assert (spec["image"], spec["command"]) == (in_compose["image"], in_compose["command"])
    assert selected(plain, service["spec"]["selector"]) == {"redis"}
    address = f"{service['metadata']['name']}:{service['spec']['ports'][0]['port']}"
    url = stack.substitute(settings_of(plain, "server").redis_url.get_secret_value(), {address: f"127.0.0.1:{port}"})
    flags = [expand(each, variables).replace("/data", str(tmp_path)) for each in spec["command"][1:] + spec["args"]]
    name, *arguments = spec["readinessProbe"]["exec"]["command"]

    def probe(env):
        return subprocess.run([program(name), "-p", str(port), *arguments], env=env, capture_output=True).returncode

    with servers.running([program("redis-server"), *flags, "--bind", "127.0.0.1", "--port", port], port, None):
        eventually(lambda: probe(variables) == 0)
        assert probe({}) != 0
        with redis.Redis.from_url(url) as client:
            assert client.ping()


def test_scrapes_have_the_job_that_the_alerts_select(full):
    monitor, service = full.one("servicemonitors", "monitoring"), full.one("services", "server")
    [endpoint] = monitor["spec"]["endpoints"]
    [job] = set(re.findall(r'job="(\w+)"', stack.RULES.read_text()))
    assert endpoint["relabelings"] == [{"action": "replace", "targetLabel": "job", "replacement": job}]
    assert full.all("services", monitor["spec"]["selector"]["matchLabels"]) == [service]
    assert endpoint["port"] == service["spec"]["ports"][0]["name"]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"


def test_the_autoscaler_owns_the_number_of_servers_and_removing_one_is_no_alert(full, helm):
    target = full.one("horizontalpodautoscalers", "server")["spec"]["scaleTargetRef"]
    manifest = yaml.safe_load_all(helm("get", "manifest", "shop", "--namespace", full.name).stdout)
    [scaled] = (
        each for each in manifest if (each["kind"], each["metadata"]["name"]) == (target["kind"], target["name"])
    )
    assert "replicas" not in scaled["spec"] and container(scaled["spec"]["template"])["name"] == "server"
    groups = full.one("prometheusrules", "monitoring")["spec"]["groups"]
    alerts = [rule["alert"] for group in groups for rule in group["rules"] if "alert" in rule]
    assert alerts == [alert for alert in stack.ALERTS if alert != "TextblindReplicaLost"]


def test_a_packaged_chart_holds_the_shipped_alerts(helm, tmp_path):
    assert helm("package", CHART, "--destination", tmp_path).returncode == 0
    [package] = tmp_path.glob("*.tgz")
    rendered = helm("template", package, "--show-only=templates/monitoring.yaml", values={"alerts": {"enabled": True}})
    assert yaml.safe_load(rendered.stdout)["spec"] == yaml.safe_load(stack.RULES.read_text())
    version = tomllib.loads((stack.ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert package.name == f"textblind-{version}.tgz"


def test_upgrades_keep_generated_secrets_and_restart_only_what_changed(cluster, install, plain):
    def state():
        server = settings_of(namespace, "server")
        workloads = [*namespace.all("deployments"), *namespace.all("statefulsets")]
        templates = {container(each["spec"]["template"])["name"]: each["spec"]["template"] for each in workloads}
        return server.admin_token.get_secret_value(), server.redis_url.get_secret_value(), templates

    def changed(after):
        return {name for name in before if before[name] != after[name]}

    namespace, release = Namespace(cluster, "upgrades"), "r" * 53  # the longest that Helm allows
    install(namespace, {}, release)
    token, url, before = state()
    assert len(token) > 40 and token != settings_of(plain, "server").admin_token.get_secret_value()
    assert namespace.one("pods", "redis")["status"]["phase"] == "Pending"

    install(namespace, {"server": {"replicas": 3}}, release)
    assert state() == (token, url, before)
    eventually(lambda: len(namespace.all("pods", {"app.kubernetes.io/component": "server"})) == 3)

    install(namespace, {"secrets": {"given": {"ADMIN_TOKEN": "new"}}}, release)
    *secrets, after = state()
    assert (secrets, changed(after)) == (["new", url], {"server"})

    install(namespace, {"secrets": {"given": {"REDIS_PASSWORD": "changed"}}}, release)
    _, url, after = state()
    assert url.startswith("redis://:changed@") and changed(after) == {"server", "worker", "redis"}


def test_the_manuals_values_are_accepted(helm):
    examples = [yaml.safe_load(each) for each in re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)]
    results = [helm("template", CHART, values=each) for each in examples]
    assert {each.returncode for each in results} == {0}, [each.stderr for each in results]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"image": ""}, "Set image"),
        ({"server": {"replica": 3}}, "replica"),
        ({"settings": {"MAX_IMGAES": 3}}, "MAX_IMGAES"),
        ({"settings": {"API_KEY": "in the open"}}, "API_KEY"),
        ({"secrets": {"given": {"API_KEY": " "}}}, "API_KEY"),
        ({"secrets": {"given": {"REDIS_PASSWORD": "a/b"}}}, "REDIS_PASSWORD"),
        ({"secrets": {"given": {"REDIS_PASSWORD": "a", "REDIS_URL": "redis://b"}}}, "chart's own Redis"),
        ({"secrets": {"existing": {"name": "mine"}}}, "or neither"),
        ({"secrets": {"existing": {"name": "textblind", "keys": ["API_KEY"]}}}, "another name"),
        ({"secrets": {"given": {"API_KEY": "a"}, "existing": {"name": "b", "keys": ["API_KEY"]}}}, "Remove one"),
        ({"ingress": {"enabled": True}}, "ingress.hosts"),
        ({"ingress": INGRESS}, "Anyone could classify"),
        ({"ingress": INGRESS | {"allowWithoutKey": True}}, "TRUSTED_PROXIES"),
    ],
)
def test_wrong_values_are_refused_with_the_cause(helm, values, cause):
    result = helm("template", "textblind", CHART, values=values)
    assert result.returncode != 0 and cause in result.stderr
