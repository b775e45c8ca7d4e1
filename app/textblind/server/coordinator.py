"""Joins a server to its Redis: the one it is given, or a private one."""

import logging
from threading import Thread

from textblind.classifier import Classifier
from textblind.errors import StillLoading
from textblind.jobs.connection import connect
from textblind.jobs.desk import Desk, active_circuit
from textblind.jobs.private import PrivateServices
from textblind.mining.progress import Report
from textblind.models.backbone import Backbone
from textblind.server.auth import admin_token
from textblind.server.metrics import Metrics
from textblind.settings import Settings

log = logging.getLogger(__name__)

PRIVATE_REDIS_START = 5  # seconds


class Coordinator:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        self._url = settings.redis_url.get_secret_value() if settings.redis_url else None
        if self._url:
            connect(self._url)  # a wrong URL is refused before the model's slow load
        self.admin_token = admin_token(settings)
        self._desk: Desk | None = None
        self._private: PrivateServices | None = None

    @property
    def desk(self) -> Desk:
        if self._desk is None:
            raise StillLoading
        return self._desk

    def load(self) -> Classifier:
        """The classifier, with the circuit that is active in Redis now and from then on."""
        settings, backbone = self._settings, Backbone.load(self._settings)
        if not (url := self._url):
            self._private = PrivateServices(settings, backbone.fingerprint)
            url = self._private.url
        patience = PRIVATE_REDIS_START if self._private else 0
        active = active_circuit(url, backbone.fingerprint, patience)
        classifier = Classifier(
            backbone, settings=settings, circuit=None if settings.circuit else active, report=_log_mining()
        )
        self._desk = Desk(url, classifier)
        Thread(target=self._desk.follow, args=[self._metrics.show_jobs], name="follow", daemon=True).start()
        return classifier

    def close(self) -> None:
        if self._private:
            self._private.close()


def _log_mining() -> Report:
    seen: set[str] = set()

    def report(stage: str, done: float) -> None:
        if stage not in seen:
            seen.add(stage)
            log.info("Mining: %s (%.0f%% done)", stage, 100 * done)

    return report
