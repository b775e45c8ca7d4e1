"""The optional parts of an install."""

from importlib.util import find_spec

from textblind.errors import TextblindError

PACKAGES = {"report": ["matplotlib"], "attack": ["matplotlib", "kornia"], "ray": ["ray"]}  # as in pyproject.toml


def require(extra: str) -> None:
    """Raise `TextblindError`, with the command that installs `extra`, unless it is installed."""
    if not all(map(find_spec, PACKAGES[extra])):
        raise TextblindError(f"This needs the {extra} extra. In textblind's folder, run: pip install '.[{extra}]'")
