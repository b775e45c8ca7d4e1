"""A Kubernetes control plane on loopback. It has no node, so pods are admitted and never run."""

import base64
import re
import secrets
import ssl
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

import httpx
import yaml

import servers
from programs import program

GROUPS = {
    "apis/apps/v1": ["deployments", "statefulsets"],
    "apis/autoscaling/v2": ["horizontalpodautoscalers"],
    "apis/monitoring.coreos.com/v1": ["prometheusrules", "servicemonitors"],
    "apis/networking.k8s.io/v1": ["ingresses", "networkpolicies"],
    "apis/policy/v1": ["poddisruptionbudgets"],
}


def eventually(read, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := read()):
        assert time.monotonic() < deadline, "Kubernetes did not get there in time"
        time.sleep(0.05)
    return result


@contextmanager
def control_plane(folder):
    """Give a client for the API server, and write `folder`/kubeconfig."""
    store, peer, port = (servers.free_port() for _ in range(3))
    token, key, certificate = secrets.token_hex(), folder / "key.pem", folder / "certificate.pem"
    url, store_url, peer_url = f"https://127.0.0.1:{port}", f"http://127.0.0.1:{store}", f"http://127.0.0.1:{peer}"
    names = "-subj", "/CN=kubernetes", "-addext", "subjectAltName=IP:127.0.0.1"
    request = "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names
    subprocess.run([program("openssl"), *request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    config = {
        "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": str(certificate)}}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(yaml.safe_dump(config))
    (folder / "kubeconfig").chmod(0o600)

    with ExitStack() as stack:

        def start(name, **flags):
            command = [program(name), *(f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items())]
            server = stack.enter_context(servers.running(command, 0, None))
            stack.callback(server.process.kill)  # an orderly stop takes seconds, and nothing is kept
            return server

        def is_ready():
            for server in etcd, api:
                assert server.process.poll() is None, server.log.read_text()[-3000:]
            with suppress(httpx.TransportError):
                return client.get("/readyz").is_success

        etcd = start(
            "etcd",
            data_dir=folder / "etcd",
            listen_client_urls=store_url,
            advertise_client_urls=store_url,
            listen_peer_urls=peer_url,
            initial_advertise_peer_urls=peer_url,
            initial_cluster=f"default={peer_url}",
        )
        api = start(
            "kube-apiserver",
            etcd_servers=store_url,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            endpoint_reconciler_type="none",  # any other refuses a loopback address
            secure_port=port,
            tls_cert_file=certificate,
            tls_private_key_file=key,
            token_auth_file=folder / "tokens.csv",
            authorization_mode="RBAC",
            service_account_issuer=url,
            service_account_key_file=key,
            service_account_signing_key_file=key,
            service_cluster_ip_range="10.96.0.0/24",
        )
        trust, headers = ssl.create_default_context(cafile=certificate), {"Authorization": f"Bearer {token}"}
        client = stack.enter_context(httpx.Client(base_url=url, verify=trust, headers=headers, timeout=30))
        eventually(is_ready)
        start(
            "kube-controller-manager",
            kubeconfig=folder / "kubeconfig",
            controllers="deployment,replicaset,serviceaccount,statefulset",
            leader_elect="false",
            secure_port=0,
        )
        for kind in "PrometheusRule", "ServiceMonitor":
            _define(client, kind)
        yield client


def _define(client, kind):
    """Stands in for a definition of the Prometheus Operator. It accepts any fields."""
    group, plural = "monitoring.coreos.com", f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    definition = {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
    client.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", json=definition).raise_for_status()
    eventually(lambda: client.get(f"/apis/{group}/v1/{plural}").is_success)


class Namespace:
    """A new namespace that enforces the restricted Pod Security level."""

    def __init__(self, client, name):
        self._client, self.name = client, name
        metadata = {"name": name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        client.post("/api/v1/namespaces", json={"metadata": metadata}).raise_for_status()
        eventually(lambda: self.all("serviceaccounts"))

    def _path(self, kind):
        group = next((group for group, kinds in GROUPS.items() if kind in kinds), "api/v1")
        return f"/{group}/namespaces/{self.name}/{kind}"

    def create(self, kind, body):
        return self._client.post(self._path(kind), json=body)

    def all(self, kind, labels=None):
        selector = ",".join(f"{name}={value}" for name, value in (labels or {}).items())
        return self._client.get(self._path(kind), params={"labelSelector": selector}).raise_for_status().json()["items"]

    def one(self, kind, component):
        return eventually(lambda: self.all(kind, {"app.kubernetes.io/component": component}))[0]

    def environment(self, pod):
        """The variables that a kubelet would give the container of `pod`, which may be a template."""
        stored, variables = {each["metadata"]["name"]: each["data"] for each in self.all("secrets")}, {}
        for each in pod["spec"]["containers"][0]["env"]:
            if source := each.get("valueFrom", {}).get("secretKeyRef"):
                variables[each["name"]] = base64.b64decode(stored[source["name"]][source["key"]]).decode()
            else:
                variables[each["name"]] = expand(each.get("value", ""), variables)
        return variables


def expand(text, variables):
    return re.sub(r"\$\((\w+)\)", lambda match: variables.get(match[1], match[0]), text)
