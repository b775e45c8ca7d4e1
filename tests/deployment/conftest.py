import shutil
import subprocess

import pytest

from programs import program


@pytest.fixture(scope="session")
def compose_command():
    plugin = ["docker", "compose"]
    if shutil.which("docker") and subprocess.run([*plugin, "version"], capture_output=True).returncode == 0:
        return plugin
    return [program("docker-compose")]
