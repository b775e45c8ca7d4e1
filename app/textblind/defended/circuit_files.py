"""Circuits on disk: those that ship with textblind, and those in the data folder. No choice is made here."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from textblind.defense.circuit import Circuit
from textblind.errors import CircuitError

PACKAGE = Path(__file__).parents[1]
SHIPPED = PACKAGE / "circuits" if (PACKAGE / "circuits").is_dir() else PACKAGE.parents[1] / "circuits"  # in a checkout


class CircuitFiles:
    """The files for one set of weights. Reading a damaged one raises `CircuitError`."""

    def __init__(self, data_dir: Path, fingerprint: str) -> None:
        self._fingerprint, self._history = fingerprint, data_dir / "circuits" / fingerprint
        self._kept = self._history.with_suffix(".json")

    @cached_property
    def shipped(self) -> list[Circuit]:
        """The shipped circuits, the newest format first.

        Older ones stay, since users keep embeddings under their ids.
        """
        circuits = (each for each in map(Circuit.load, SHIPPED.glob("*.json")) if each.fingerprint == self._fingerprint)
        return sorted(circuits, key=lambda circuit: -circuit.format)

    def kept(self) -> Circuit | None:
        """Return the circuit that was last given to `keep`, also by an earlier release."""
        return Circuit.load(self._kept) if self._kept.exists() else None

    def earlier(self, circuit_id: str) -> Circuit | None:
        """Return a circuit that `keep` has stored or replaced."""
        return next((Circuit.load(file) for file in self._history.glob("*.json") if file.stem == circuit_id), None)

    def keep(self, circuit: Circuit) -> None:
        """Store `circuit` for the next start. The one that it replaces can still be found by its id."""
        with suppress(CircuitError):  # a damaged file is simply replaced
            if previous := self.kept():
                previous.save(self._history / f"{previous.id}.json")
        circuit.save(self._history / f"{circuit.id}.json")
        circuit.save(self._kept)

    def mining_lock(self) -> FileLock:
        """Return the lock to hold while mining a first circuit, so that replicas that start together mine it once."""
        path = self._kept.with_suffix(".lock")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        except OSError as error:
            raise CircuitError(
                f"This model needs a circuit, and {path.parent} cannot be written to keep one: {error.strerror}. "
                "Set TEXTBLIND_DATA_DIR to a folder that can."
            ) from None
        return FileLock(path)
