"""Every circuit mined for one set of weights, and which of them is active."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from redis import Redis

from textblind.defense.circuit import Circuit
from textblind.errors import CircuitError, NotFound, quoted
from textblind.jobs.connection import key
from textblind.jobs.records import StoredCircuit

log = logging.getLogger(__name__)


class CircuitStore:
    def __init__(self, redis: Redis, fingerprint: str) -> None:
        self._redis: Any = redis  # redis-py types every reply as "a value or an awaitable"
        self._files, self._times, self._active = (key(fingerprint, name) for name in ("circuits", "stored", "active"))

    def add(self, circuit: Circuit) -> None:
        with self._redis.pipeline() as transaction:
            transaction.hset(self._files, circuit.id, circuit.model_dump_json())  # which also mends a damaged copy
            transaction.zadd(self._times, {circuit.id: time.time()}, nx=True)
            transaction.execute()

    def has(self, circuit_id: str) -> bool:
        return self._redis.hexists(self._files, circuit_id)

    def get(self, circuit_id: str) -> Circuit:
        """Return a stored circuit. Raises `NotFound`, or `CircuitError` if it is damaged."""
        if (data := self._redis.hget(self._files, circuit_id)) is None:
            raise NotFound(f"There is no circuit {quoted(circuit_id)}. GET /circuits lists them.")
        return Circuit.parse(data, f"The stored circuit {circuit_id}")

    def active_id(self) -> str | None:
        """Return the active circuit's id.

        It is None until one is activated, so that a newer shipped one can be served.
        """
        active = self._redis.get(self._active)
        return active and active.decode(errors="replace")

    def deactivate_if_only(self, condition: Callable[[Circuit], bool]) -> None:
        """Deactivate the active circuit if it meets `condition` and no other is stored.

        The layout does not record who activated a circuit, but an admin who chose one had at least two to choose from.
        """

        def deactivate(transaction: Any) -> None:
            if (active := self.active_id()) and self._redis.hlen(self._files) == 1 and condition(self.get(active)):
                transaction.multi()
                transaction.delete(self._active)

        with suppress(CircuitError, NotFound):
            self._redis.transaction(deactivate, self._active, self._files)

    def activate(self, circuit_id: str, *, unless_chosen: bool = False) -> None:
        """Make a circuit the active one, or with `unless_chosen` only if none is."""
        self._redis.set(self._active, circuit_id, nx=unless_chosen)

    def history(self, serving: str) -> list[StoredCircuit]:
        """Return a summary of every stored circuit that can be read, the newest first."""
        return [
            StoredCircuit(
                id=circuit.id,
                stored_at=datetime.fromtimestamp(moment, UTC),
                active=circuit.id == serving,
                default_defense=circuit.default_defense,
                heads=[(head.layer, head.head) for head in circuit.heads],
                self_check=circuit.self_check,
                failure=circuit.failure,
            )
            for circuit, moment in self._readable()
        ]

    def _readable(self) -> Iterator[tuple[Circuit, float]]:
        for name, moment in self._redis.zrange(self._times, 0, -1, desc=True, withscores=True):
            try:
                yield self.get(name.decode(errors="replace")), moment
            except (CircuitError, NotFound) as error:
                log.warning("Left out of the list of circuits: %s", error)
