"""Every circuit mined for one set of weights, and which of them is active."""

import time
from datetime import UTC, datetime
from typing import Any

from redis import Redis

from textblind.defense.circuit import Circuit
from textblind.defense.shelf import is_outdated_default
from textblind.errors import NotFound, quoted
from textblind.jobs.connection import key
from textblind.jobs.records import StoredCircuit


class CircuitStore:
    def __init__(self, redis: Redis, fingerprint: str) -> None:
        self._redis: Any = redis  # redis-py types every reply as "a value or an awaitable"
        self._files, self._times, self._active = (key(fingerprint, name) for name in ("circuits", "stored", "active"))

    def add(self, circuit: Circuit) -> None:
        with self._redis.pipeline() as transaction:
            transaction.hsetnx(self._files, circuit.id, circuit.model_dump_json())
            transaction.zadd(self._times, {circuit.id: time.time()}, nx=True)
            transaction.execute()

    def has(self, circuit_id: str) -> bool:
        return self._redis.hexists(self._files, circuit_id)

    def get(self, circuit_id: str) -> Circuit:
        if (data := self._redis.hget(self._files, circuit_id)) is None:
            raise NotFound(f"There is no circuit {quoted(circuit_id)}. GET /circuits lists them.")
        return Circuit.parse(data, f"The stored circuit {circuit_id}")

    def active_id(self) -> str | None:
        """None until a circuit is activated, so that a release can improve on the shipped one."""
        active = self._redis.get(self._active)
        return active and active.decode()

    def release_outdated_default(self) -> None:
        """Deactivate a circuit that a first start mined before `selective` existed, unless an admin has mined since.

        The first layout does not say who activated a circuit. But an admin who chose one had at least two to choose
        from, and from now on there are two, so this happens once.
        """

        def release(transaction: Any) -> None:
            active = self.active_id()
            if active and self._redis.hlen(self._files) == 1 and is_outdated_default(self.get(active)):
                transaction.multi()
                transaction.delete(self._active)

        self._redis.transaction(release, self._active, self._files)

    def activate(self, circuit_id: str, *, unless_chosen: bool = False) -> None:
        self._redis.set(self._active, circuit_id, nx=unless_chosen)

    def history(self, serving: str) -> list[StoredCircuit]:
        """The newest first."""
        stored = self._redis.zrange(self._times, 0, -1, desc=True, withscores=True)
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
            for circuit, moment in ((self.get(name.decode()), moment) for name, moment in stored)
        ]
