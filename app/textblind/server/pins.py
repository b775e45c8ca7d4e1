"""Circuits that callers ask for by id, whether or not they are the active one."""

from cachetools import LRUCache
from starlette.concurrency import run_in_threadpool

from textblind.classifier import Classifier
from textblind.defense import shelf
from textblind.defense.shield import Shield
from textblind.errors import NotFound, quoted
from textblind.jobs.connection import reaching_redis
from textblind.server.coordinator import Coordinator

KEPT = 16  # in memory, so that a circuit in use outlasts an outage of Redis


class Pins:
    def __init__(self, coordinator: Coordinator | None) -> None:
        self._coordinator = coordinator
        self._shields: LRUCache[str, Shield] = LRUCache(KEPT)

    async def shield(self, classifier: Classifier, circuit_id: str | None) -> Shield:
        active = classifier.shield
        self._shields[active.id] = active
        if circuit_id and circuit_id not in self._shields:
            self._shields[circuit_id] = await run_in_threadpool(self._fetch, classifier, circuit_id)
        return self._shields[circuit_id or active.id]

    def _fetch(self, classifier: Classifier, circuit_id: str) -> Shield:
        if on_disk := shelf.with_id(classifier.settings.data_dir, classifier.backbone.fingerprint, circuit_id):
            return classifier.shield_for(on_disk)
        if not self._coordinator:
            raise NotFound(f"There is no circuit {quoted(circuit_id)}. /readyz names the active one.")
        with reaching_redis():
            return classifier.shield_for(self._coordinator.desk(None).store.get(circuit_id))
