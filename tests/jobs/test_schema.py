"""The whole API against its own OpenAPI description."""

import subprocess
import sys
from pathlib import Path

import pytest

from cluster import TOKEN

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.fixture(scope="module")
def admin(replica, redis_server):
    with replica(redis_url=redis_server.url) as admin:
        yield admin


def test_schemathesis_finds_no_server_error_and_no_answer_outside_the_schema(admin, tmp_path):
    options = f"--checks {CHECKS} --max-examples 30 --seed 0 --no-color --phases examples,coverage,fuzzing"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{admin.server.url}/openapi.json"]
    command += [*options.split(), "--header", f"Authorization: Bearer {TOKEN}"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert result.returncode == 0, result.stdout + result.stderr


def test_each_documented_example_works(admin):
    def example(schema):
        if "examples" in schema:
            return schema["examples"][0]
        if "properties" in schema:
            return {name: example(field) for name, field in schema["properties"].items()}
        return schema["default"] if "default" in schema else [example(schema["items"])]

    for job in admin.get("/mine").json()["jobs"]:
        admin.delete(f"/mine/{job['id']}")
    statuses = {
        path: admin.post(path, json=example(body["content"]["application/json"]["schema"])).status_code
        for path, methods in admin.get("/openapi.json").json()["paths"].items()
        if (body := methods.get("post", {}).get("requestBody")) and not path.startswith("/v1")
    }

    assert statuses == {path: 202 if path == "/mine" else 200 for path in statuses}
    assert len(statuses) == 7
