"""Circuits on disk: the ones that ship with textblind, and the last active one for each set of weights."""

import logging
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from textblind.defense.circuit import Circuit
from textblind.errors import CircuitError

log = logging.getLogger(__name__)

PACKAGE = Path(__file__).parents[1]
SHIPPED = PACKAGE / "circuits" if (PACKAGE / "circuits").is_dir() else PACKAGE.parents[1] / "circuits"  # in a checkout


def kept_path(data_dir: Path, fingerprint: str) -> Path:
    return data_dir / "circuits" / f"{fingerprint}.json"


def find(data_dir: Path, fingerprint: str, pinned: Path | None = None) -> Circuit | None:
    file = pinned or kept_path(data_dir, fingerprint)
    return Circuit.load(file) if pinned or file.exists() else shipped(fingerprint)


def find_or_mine(
    pinned: Path | None, data_dir: Path, fingerprint: str, model: str, mine: Callable[[], Circuit]
) -> Circuit:
    if circuit := find(data_dir, fingerprint, pinned):
        return circuit
    with mining_lock(data_dir, fingerprint):
        if not (circuit := find(data_dir, fingerprint)):
            log.info("%s has no circuit yet. Mining one, which is done once.", model)
            keep(data_dir, circuit := mine())
    return circuit


def shipped(fingerprint: str) -> Circuit | None:
    circuits = map(Circuit.load, sorted(SHIPPED.glob("*.json")))
    return next((circuit for circuit in circuits if circuit.fingerprint == fingerprint), None)


def keep(data_dir: Path, circuit: Circuit) -> None:
    circuit.save(kept_path(data_dir, circuit.fingerprint))


def mining_lock(data_dir: Path, fingerprint: str) -> FileLock:
    """Held while a first circuit is mined, so that replicas that start together mine it once."""
    path = kept_path(data_dir, fingerprint).with_suffix(".lock")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    except OSError as error:
        raise CircuitError(
            f"This model needs a circuit, and {path.parent} cannot be written to keep one: {error.strerror}. "
            "Set TEXTBLIND_DATA_DIR to a folder that can."
        ) from None
    return FileLock(path)
