"""Circuits on disk: the ones that ship with textblind, and the last active one for each set of weights."""

import logging
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from pathlib import Path

from filelock import FileLock

from textblind.defense.circuit import Circuit
from textblind.errors import CircuitError

log = logging.getLogger(__name__)

PACKAGE = Path(__file__).parents[1]
SHIPPED = PACKAGE / "circuits" if (PACKAGE / "circuits").is_dir() else PACKAGE.parents[1] / "circuits"  # in a checkout

# The parameters with which a first start mined a circuit of format 1.
FIRST_START: dict[str, object] = {
    "photos": 0, "recipe": "default", "seed": 0, "samples": 256, "check_samples": 64, "vocabulary": [],
    "overlay": "mixed", "query": "mean", "first_layer": 0.55, "directions": 16, "reduction": "mean", "z": 1,
    "alpha": 1, "prune": True, "gated": True, "max_clean_change": 0.05,
}  # fmt: skip
FIRST_START_OF_VLM: dict[str, object] = {
    "samples": 128, "overlay": "band", "query": "first", "first_layer": 0.8, "prune": False, "gated": False,
}  # fmt: skip


def kept_path(data_dir: Path, fingerprint: str) -> Path:
    return data_dir / "circuits" / f"{fingerprint}.json"


def find(data_dir: Path, fingerprint: str, pinned: Path | None = None) -> Circuit | None:
    if pinned:
        return Circuit.load(pinned)
    circuit = kept(data_dir, fingerprint)
    # A circuit is in the history once this release has served it by choice, or has replaced it.
    if circuit and not (is_outdated_default(circuit) and not _history_path(data_dir, circuit).exists()):
        return circuit
    return shipped(fingerprint)


def find_or_mine(
    pinned: Path | None, data_dir: Path, fingerprint: str, model: str, mine: Callable[[], Circuit]
) -> Circuit:
    if circuit := find(data_dir, fingerprint, pinned):
        return circuit
    with mining_lock(data_dir, fingerprint):
        if not (circuit := find(data_dir, fingerprint)):
            log.info("%s has no current circuit yet. Mining one, which is done once.", model)
            keep(data_dir, circuit := mine())
    return circuit


def with_id(data_dir: Path, fingerprint: str, circuit_id: str) -> Circuit | None:
    """Among all that any release has shipped for these weights, and all that the data folder has kept."""
    path = kept_path(data_dir, fingerprint)
    files = [path] * path.exists() + [file for file in path.with_suffix("").glob("*.json") if file.stem == circuit_id]
    return next(
        (each for each in chain(_all_shipped(fingerprint), map(Circuit.load, files)) if each.id == circuit_id), None
    )


def kept(data_dir: Path, fingerprint: str) -> Circuit | None:
    path = kept_path(data_dir, fingerprint)
    return Circuit.load(path) if path.exists() else None


def shipped(fingerprint: str) -> Circuit | None:
    """The newest. Older ones stay, since users keep embeddings under their ids."""
    return max(_all_shipped(fingerprint), key=lambda circuit: circuit.format, default=None)


def is_outdated_default(circuit: Circuit) -> bool:
    """Whether `circuit` is what a first start mined before `selective` existed."""
    recipes = FIRST_START, FIRST_START | FIRST_START_OF_VLM
    if circuit.format > 1 or not any(recipe.items() <= circuit.parameters.items() for recipe in recipes):
        return False
    return all(each.format > 1 for each in _all_shipped(circuit.fingerprint))  # or no first start had to mine


def keep(data_dir: Path, circuit: Circuit) -> None:
    """Make `circuit` the one to start with. The one that it replaces can still be pinned by its id."""
    with suppress(CircuitError):  # a damaged file is simply replaced
        if previous := kept(data_dir, circuit.fingerprint):
            previous.save(_history_path(data_dir, previous))
    circuit.save(_history_path(data_dir, circuit))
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


def _history_path(data_dir: Path, circuit: Circuit) -> Path:
    return kept_path(data_dir, circuit.fingerprint).with_suffix("") / f"{circuit.id}.json"


def _all_shipped(fingerprint: str) -> list[Circuit]:
    circuits = map(Circuit.load, sorted(SHIPPED.glob("*.json")))
    return [circuit for circuit in circuits if circuit.fingerprint == fingerprint]
