"""The one place that decides which circuit a model serves, which defense a request gets, and what may replace it.

At start the circuit is the first of: the pinned file; the one that is active in the store; the one kept in the data
folder; the shipped one; a newly mined one.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Protocol

from cachetools import LRUCache

from textblind.defended.circuit_files import CircuitFiles
from textblind.defense.circuit import Circuit
from textblind.errors import CircuitError, Conflict, InvalidInput, NotFound, quoted
from textblind.schemas import Defense, DefenseChoice
from textblind.settings import Settings

log = logging.getLogger(__name__)

KEPT_CIRCUITS = 16  # in memory, so that one which callers name by its id outlasts an outage of Redis

# The parameters with which a first start mined a circuit of format 1, for a classifier and for a chat model.
FIRST_START: dict[str, object] = {
    "photos": 0, "recipe": "default", "seed": 0, "samples": 256, "check_samples": 64, "vocabulary": [],
    "overlay": "mixed", "query": "mean", "first_layer": 0.55, "directions": 16, "reduction": "mean", "z": 1,
    "alpha": 1, "prune": True, "gated": True, "max_clean_change": 0.05,
}  # fmt: skip
FIRST_START_OF_VLM = FIRST_START | {
    "samples": 128, "overlay": "band", "query": "first", "first_layer": 0.8, "prune": False, "gated": False,
}  # fmt: skip


class AnyShield(Protocol):
    """A circuit applied to a model: a `Shield` or a `VlmShield`."""

    circuit: Circuit
    id: str


class Store(Protocol):
    """The circuits that all replicas share. `jobs.store.CircuitStore` implements and describes it."""

    def add(self, circuit: Circuit) -> None: ...
    def has(self, circuit_id: str) -> bool: ...
    def get(self, circuit_id: str) -> Circuit: ...
    def active_id(self) -> str | None: ...
    def activate(self, circuit_id: str, *, unless_chosen: bool = False) -> None: ...
    def deactivate_if_only(self, condition: Callable[[Circuit], bool]) -> None: ...


class ActiveCircuit[S: AnyShield]:
    """The active circuit of the weights with `fingerprint`. `pin` names the setting that can hold a circuit file."""

    shield: S  # set by `start`. A request reads it once, so that it sees one circuit even if another goes live

    def __init__(
        self, fingerprint: str, make_shield: Callable[[Circuit], S], settings: Settings, pin: str, store: Store | None
    ) -> None:
        self._files, self._make_shield = CircuitFiles(settings.data_dir, fingerprint), make_shield
        self._settings, self._store, self._pin = settings, store, pin
        self._pinned: Path | None = getattr(settings, pin)
        self._switching, self._saved = Lock(), ""
        self._recent, self._remembering = LRUCache[str, S](KEPT_CIRCUITS), Lock()

    def start(self, given: Circuit | None, mine: Callable[[], Circuit]) -> None:
        """Serve `given`, or else find a circuit, calling `mine` if there is none. Raises `CircuitError` if unusable."""
        circuit = given or (Circuit.load(self._pinned) if self._pinned else self._from_store() or self._from_disk())
        self.shield = self._admitted(circuit or self._mined(mine))

    def shield_for(self, circuit: Circuit) -> S:
        """Apply `circuit` to the model. Raises `CircuitError` if it is for other weights or failed its self-check."""
        shield = self._make_shield(circuit)
        _refuse_failed(circuit, self._settings)
        return shield

    def in_memory(self, circuit_id: str | None) -> S | None:
        """Like `by_id`, but return None where that would have to read a file or the store."""
        with self._remembering:
            active = self.shield
            self._recent[active.id] = active
            return self._recent.get(circuit_id) if circuit_id else active

    def by_id(self, circuit_id: str | None) -> S:
        """Apply the circuit that a request names, by default the active one. Raises `NotFound` if there is none."""
        if not (shield := self.in_memory(circuit_id)):
            shield = self._loaded(circuit_id or "")
            with self._remembering:
                self._recent[shield.id] = shield
        return shield

    def _loaded(self, circuit_id: str) -> S:
        on_disk = [*self._files.shipped, self._files.earlier(circuit_id), self._kept_if_readable()]
        if circuit := next((each for each in on_disk if each and each.id == circuit_id), None):
            return self.shield_for(circuit)
        if not self._store:
            raise NotFound(f"There is no circuit {quoted(circuit_id)}. /readyz names the active one.")
        return self.shield_for(self._store.get(circuit_id))

    def defense(self, asked: DefenseChoice | None, shield: S | None = None) -> Defense:
        """Return what `asked` means with `shield`, by default the active one. Raises `InvalidInput` if forbidden."""
        return choose_defense(asked, (shield or self.shield).circuit, self._settings)

    def activate(self, circuit_id: str) -> None:
        """Make a stored circuit the active one on every replica, unless this one could not serve it."""
        assert self._store
        self.refuse_if_pinned()
        self._admitted(self._store.get(circuit_id))
        self._store.activate(circuit_id)
        self.sync()

    def sync(self) -> None:
        """Serve the store's active circuit. If the store is new or has lost its data, give it the one being served."""
        store = self._store
        assert store
        with self._switching:
            serving = self.shield
            if not store.has(serving.id):
                store.deactivate_if_only(self._is_outdated_default)  # in case the store was down at the start
                store.add(serving.circuit)
            if self._pinned:
                return
            if not (active := store.active_id()):
                # A shipped circuit that nobody chose is not kept, and stays inactive so that a newer one replaces it.
                if self._kept_if_readable() == serving.circuit:
                    store.activate(serving.id, unless_chosen=True)
                return
            if active != serving.id:
                self.shield = self._admitted(store.get(active))
                log.info("Now serving circuit %s", active)
            if active != self._saved:
                self._files.keep(self.shield.circuit)
                self._saved = active

    def refuse_if_pinned(self) -> None:
        """Raise `Conflict` if a setting fixes the circuit."""
        if self._pinned:
            raise Conflict(
                f"This server is pinned to a circuit file. Unset TEXTBLIND_{self._pin.upper()}, "
                "or mine with activate=false."
            )

    def _admitted(self, circuit: Circuit) -> S:
        shield = self._make_shield(circuit)
        check_admissible(circuit, self._settings)
        return shield

    def _mined(self, mine: Callable[[], Circuit]) -> Circuit:
        """Mine and keep a first circuit. If that gives no usable one, an outdated one from the data folder stays."""
        outdated = self._files.kept()
        try:
            with self._files.mining_lock():
                if not (circuit := self._from_disk()):  # another replica may have mined it meanwhile
                    circuit = mine()
                    if outdated and circuit.failure and not self._settings.allow_failed_circuit:
                        log.warning("%s Circuit %s stays.", circuit.failure, outdated.id)
                        circuit = outdated
                    self._files.keep(circuit)
                return circuit
        except CircuitError as error:
            if not outdated:
                raise
            log.warning("Still using circuit %s, which lacks selective: %s", outdated.id, error)
            return outdated

    def _from_store(self) -> Circuit | None:
        if not (store := self._store):
            return None
        try:
            store.deactivate_if_only(self._is_outdated_default)
            return self._admitted(store.get(active)).circuit if (active := store.active_id()) else None
        except Exception as error:  # classification must start even if the store is down or damaged
            log.warning("Starting without the circuit that is active in Redis: %s", error)
            return None

    def _from_disk(self) -> Circuit | None:
        kept = self._files.kept()
        # An outdated circuit that is also in the history has been activated again since the upgrade.
        if kept and not (self._is_outdated_default(kept) and not self._files.earlier(kept.id)):
            return kept
        return next(iter(self._files.shipped), None)

    def _kept_if_readable(self) -> Circuit | None:
        with suppress(CircuitError):
            return self._files.kept()
        return None

    def _is_outdated_default(self, circuit: Circuit) -> bool:
        """Whether a first start mined `circuit` before `selective` existed. None did if one was shipped."""
        is_default = any(each.items() <= circuit.parameters.items() for each in (FIRST_START, FIRST_START_OF_VLM))
        return is_default and circuit.format == 1 and all(each.format > 1 for each in self._files.shipped)


def choose_defense(asked: DefenseChoice | None, circuit: Circuit, settings: Settings) -> Defense:
    """Return the defense that `asked` stands for. Raises `InvalidInput` if the settings or the circuit rule it out."""
    choice, allowed = asked or settings.defense, settings.allowed_defenses
    defense = circuit.default_defense if choice == "auto" else choice
    if choice not in allowed and defense not in allowed:
        if choice == "auto" and defense == "selective" and "redirect" in allowed:
            return "redirect"  # its stricter form
        raise InvalidInput(f"The defense {defense} is not allowed here. Use one of: {', '.join(allowed)}.")
    circuit.require(defense)
    return defense


def check_admissible(circuit: Circuit, settings: Settings) -> None:
    """Raise `CircuitError` if a server with `settings` could not answer a request that names no defense."""
    _refuse_failed(circuit, settings)
    try:
        choose_defense(None, circuit, settings)
    except InvalidInput as error:
        raise CircuitError(
            f"Circuit {circuit.id} does not go with TEXTBLIND_DEFENSE and TEXTBLIND_ALLOWED_DEFENSES. {error}"
        ) from None


def _refuse_failed(circuit: Circuit, settings: Settings) -> None:
    if circuit.failure and not settings.allow_failed_circuit:
        raise CircuitError(
            f"{circuit.failure} Mine another on your photos with `textblind mine --images`, "
            "or set TEXTBLIND_ALLOW_FAILED_CIRCUIT=true to use it anyway."
        )
