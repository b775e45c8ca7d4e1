"""A server's dealings with Redis: it submits jobs, and serves whichever circuit is active."""

import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from threading import Lock
from typing import Any, Protocol

from redis import RedisError

from textblind.defense import shelf
from textblind.defense.circuit import Circuit
from textblind.errors import CircuitError, Conflict, TextblindError
from textblind.images import PixelBudget
from textblind.jobs.admission import admitted
from textblind.jobs.connection import connect
from textblind.jobs.queue import JobQueue, Order
from textblind.jobs.records import Job
from textblind.jobs.store import CircuitStore
from textblind.mining.corpus import check_photo_count
from textblind.mining.recipe import Recipe
from textblind.settings import Settings
from textblind.thumbnails import small_jpeg

log = logging.getLogger(__name__)

FOLLOW_SECONDS = 0.4
NO_WORKER = "No worker for this model is running. Start one with `textblind worker`."


def active_circuit(url: str, fingerprint: str, settings: Settings, patience: float) -> Circuit | None:
    """For a server that is starting. It does without if Redis stays away for `patience` seconds."""
    store, deadline = CircuitStore(connect(url), fingerprint), time.monotonic() + patience
    while True:
        try:
            store.release_outdated_default()
            return admitted(store.get(active), settings) if (active := store.active_id()) else None
        except (RedisError, TextblindError) as error:
            if isinstance(error, TextblindError) or time.monotonic() > deadline:
                log.warning("Starting without the circuit that is active in Redis: %s", error)
                return None
        time.sleep(0.05)


class Served(Protocol):
    """A `Classifier` or an `Assistant`."""

    settings: Settings
    shield: Any

    def shield_for(self, circuit: Circuit) -> Any: ...


class Desk:
    """For one model, which is mined on images of `side` pixels. `pinned_by` names a setting that fixes its circuit."""

    def __init__(self, url: str, served: Served, model: str, side: int, pinned_by: str | None) -> None:
        redis, fingerprint = connect(url), served.shield.circuit.fingerprint
        self.queue, self.store = JobQueue(redis, fingerprint), CircuitStore(redis, fingerprint)
        self.served, self.model, self._settings = served, model, served.settings
        self._side, self._pinned_by = side, pinned_by
        self._switching, self._kept = Lock(), ""
        # A shipped circuit that nobody chose is not kept, and is never made active: it must give way to a newer one.
        self._found_on_disk = None
        with suppress(CircuitError):
            self._found_on_disk = (kept := shelf.kept(self._settings.data_dir, fingerprint)) and kept.id

    def submit(
        self, recipe: Recipe, activate: bool, uploads: Iterable[Callable[[], bytes]], budget: PixelBudget
    ) -> Job:
        if activate:
            self._refuse_if_pinned()
        serving, photos, skipped = self.served.shield, [], []
        self.store.add(serving.circuit)  # the worker compares with it; this also finds an outage before the slow part
        for number, read in enumerate(uploads, 1):
            try:
                photos.append(small_jpeg(read(), 2 * self._side, self._settings, budget))
            except TextblindError as error:
                skipped.append(f"Image {number}: {error}")
        if photos or skipped:
            check_photo_count(len(photos), skipped)
        order = Order(recipe, photos, activate)
        return self.explained(self.queue.submit(order, skipped, serving.id, self._settings, self.model))

    def explained(self, job: Job) -> Job:
        return job.model_copy(update={"reason": NO_WORKER}) if not job.ended_at and not self.queue.workers() else job

    def activate(self, circuit_id: str) -> None:
        self._refuse_if_pinned()
        self._shield(circuit_id)
        self.store.activate(circuit_id)
        self.catch_up()

    def catch_up(self) -> None:
        """Serve the active circuit. If Redis is new or has lost its data, give it the one being served."""
        with self._switching:
            served, data_dir, serving = self.served, self._settings.data_dir, self.served.shield
            if not self.store.has(serving.id):
                self.store.release_outdated_default()  # if Redis was away when this server started
                self.store.add(serving.circuit)
            active = self.store.active_id()
            if self._pinned_by:
                return
            if active is None and serving.id in (self._kept, self._found_on_disk):
                self.store.activate(serving.id, unless_chosen=True)
            if active and active != serving.id:
                served.shield = self._shield(active)
                log.info("Now serving circuit %s", active)
            if active and active != self._kept:
                shelf.keep(data_dir, served.shield.circuit)
                self._kept = active

    def follow(self, observe: Callable[[JobQueue | None], None]) -> None:
        """Catch up for ever. Polling, unlike a subscription, cannot miss a change made during an outage."""
        trouble = ""
        while True:
            try:
                try:
                    self.catch_up()
                finally:
                    observe(self.queue)
                    self.queue.scrub()
                trouble = ""
            except Exception as error:
                if isinstance(error, RedisError):
                    observe(None)
                if trouble != (trouble := str(error)):
                    log.warning("Still serving circuit %s: %s", self.served.shield.id, error)
            time.sleep(FOLLOW_SECONDS)

    def _shield(self, circuit_id: str) -> Any:
        return self.served.shield_for(admitted(self.store.get(circuit_id), self._settings))

    def _refuse_if_pinned(self) -> None:
        if self._pinned_by:
            raise Conflict(
                f"This server is pinned to a circuit file. Unset {self._pinned_by}, or mine with activate=false."
            )
