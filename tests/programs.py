import os
import shutil

import pytest


def program(*names):
    """The first that is installed. With none a test skips, except in CI, where that would hide that nothing ran."""
    for name in names:
        if path := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
            return path
    reason = f"{names[0]} is not installed; .ci/run lists the packages"
    return (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
