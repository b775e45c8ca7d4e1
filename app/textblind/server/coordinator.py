"""Joins a server to its Redis: the one it is given, or a private one."""

import logging
from functools import partial
from threading import Thread
from typing import TYPE_CHECKING

from textblind.classifier import Classifier
from textblind.errors import InvalidInput, StillLoading, quoted
from textblind.jobs.connection import connect
from textblind.jobs.desk import Desk, active_circuit
from textblind.jobs.private import PrivateServices
from textblind.jobs.queue import JobQueue
from textblind.mining.progress import Report
from textblind.models.backbone import Backbone
from textblind.server.auth import admin_token
from textblind.server.metrics import Metrics
from textblind.settings import Settings

if TYPE_CHECKING:
    from textblind.vlm.assistant import Assistant
    from textblind.vlm.model import Vlm

log = logging.getLogger(__name__)

PRIVATE_REDIS_START = 5  # seconds


class Coordinator:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        self._url = settings.redis_url.get_secret_value() if settings.redis_url else None
        if self._url:
            connect(self._url)  # a wrong URL is refused before the model's slow load
        self.admin_token = admin_token(settings)
        self.assistant: Assistant | None = None
        self._desks: list[Desk] = []
        self._private: PrivateServices | None = None

    @property
    def desks(self) -> list[Desk]:
        """The classifier's, then the vision-language model's if there is one."""
        if not self._desks:
            raise StillLoading
        return self._desks

    def desk(self, model: str | None) -> Desk:
        """A request can only pick among the served models, so it never makes the server open a path."""
        if desk := next((desk for desk in self.desks if not model or model == desk.model), None):
            return desk
        served = " or ".join(desk.model for desk in self.desks)
        raise InvalidInput(f"The model {quoted(model or '')} is not served here. Name {served}.")

    def load(self) -> Classifier:
        """The classifier, and `assistant`. Each has the circuit that is active in Redis now and from then on."""
        settings, backbone, vlm = self._settings, Backbone.load(self._settings), self._load_vlm()
        if not (url := self._url):
            self._private = PrivateServices(settings, [model.fingerprint for model in (backbone, vlm) if model])
            url = self._private.url
        active = partial(active_circuit, url, settings=settings, patience=PRIVATE_REDIS_START if self._private else 0)
        circuit = active(backbone.fingerprint)
        classifier = Classifier(
            backbone, settings=settings, circuit=None if settings.circuit else circuit, report=_log_mining()
        )
        pinned_by = "TEXTBLIND_CIRCUIT" if settings.circuit else None
        desks = [Desk(url, classifier, backbone.name, backbone.preprocess.side, pinned_by)]
        if vlm:
            from textblind.vlm.assistant import Assistant

            pinned_by = "TEXTBLIND_VLM_CIRCUIT" if settings.vlm_circuit else None
            assistant = Assistant(vlm, settings, None if pinned_by else active(vlm.fingerprint), _log_mining())
            assistant.warm_up()
            desks.append(Desk(url, assistant, vlm.name, vlm.side, pinned_by))
            self.assistant = assistant
        self._desks = desks
        for desk in desks:
            Thread(target=desk.follow, args=[self._observe], name="follow", daemon=True).start()
        return classifier

    def close(self) -> None:
        if self._private:
            self._private.close()

    def _load_vlm(self) -> "Vlm | None":
        if not self._settings.vlm:
            return None
        from textblind.vlm.model import Vlm

        return Vlm.load(self._settings.vlm, self._settings)

    def _observe(self, reached: JobQueue | None) -> None:
        self._metrics.show_jobs([desk.queue for desk in self._desks] if reached else None)


def _log_mining() -> Report:
    seen: set[str] = set()

    def report(stage: str, done: float) -> None:
        if stage not in seen:
            seen.add(stage)
            log.info("Mining: %s (%.0f%% done)", stage, 100 * done)

    return report
