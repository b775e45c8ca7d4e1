"""Circuits that callers ask for by id, whether or not they are the active one."""

from cachetools import LRUCache
from starlette.concurrency import run_in_threadpool

from textblind.defense import shelf
from textblind.defense.shield import Shield
from textblind.errors import NotFound, quoted
from textblind.jobs.connection import reaching_redis
from textblind.server.coordinator import Coordinator
from textblind.server.engine import Engine

KEPT = 16  # in memory, so that a circuit in use outlasts an outage of Redis


class Pins:
    def __init__(self, engine: Engine, coordinator: Coordinator | None) -> None:
        self._engine, self._coordinator = engine, coordinator
        self._shields: LRUCache[str, Shield] = LRUCache(KEPT)

    async def shield(self, circuit_id: str | None) -> Shield:
        active = self._engine.classifier.shield
        self._shields[active.id] = active
        if circuit_id and circuit_id not in self._shields:
            self._shields[circuit_id] = await run_in_threadpool(self._fetch, circuit_id)
        return self._shields[circuit_id or active.id]

    def _fetch(self, circuit_id: str) -> Shield:
        classifier = self._engine.classifier
        if (shipped := shelf.shipped(classifier.backbone.fingerprint)) and shipped.id == circuit_id:
            return classifier.shield_for(shipped)
        if not self._coordinator:
            raise NotFound(f"There is no circuit {quoted(circuit_id)}. /readyz names the active one.")
        with reaching_redis():
            return classifier.shield_for(self._coordinator.desk(None).store.get(circuit_id))
