import os
import shutil
import subprocess

import pytest


@pytest.fixture(scope="session")
def program():
    """Finds a program. Without it a test is skipped, except in CI, where a skip would hide that nothing ran."""

    def find(name):
        if path := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
            return path
        reason = f"{name} is not installed; docs/deployment.md says how to get it"
        return (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)

    return find


@pytest.fixture(scope="session")
def compose_command(program):
    plugin = ["docker", "compose"]
    if shutil.which("docker") and subprocess.run([*plugin, "version"], capture_output=True).returncode == 0:
        return plugin
    return [program("docker-compose")]
