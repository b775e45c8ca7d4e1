"""Loads a server's models and connects them to Redis: the one it is given, or a private one."""

import logging
from collections.abc import Callable
from threading import Thread
from typing import TYPE_CHECKING, Any

from starlette.concurrency import run_in_threadpool

from textblind.classify.classifier import Classifier
from textblind.defended.model import DefendedModel
from textblind.errors import InvalidInput, StillLoading, quoted
from textblind.jobs.connection import connect, reaching_redis
from textblind.jobs.policies import PolicyStore
from textblind.jobs.private import PrivateServices
from textblind.jobs.queue import JobQueue
from textblind.jobs.service import JobService
from textblind.jobs.store import CircuitStore
from textblind.server.http.auth import admin_token
from textblind.server.metrics import Metrics
from textblind.settings import Settings
from textblind.support.progress import Report

if TYPE_CHECKING:
    from textblind.vlm.chat_model import ChatModel

log = logging.getLogger(__name__)


class Services:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        self._url = settings.redis_url.get_secret_value() if settings.redis_url else None
        if self._url:
            connect(self._url)  # a wrong URL is refused before the model's slow load
        self.admin_token = admin_token(settings)
        self.chat_model: ChatModel | None = None
        self._policies: PolicyStore | None = None
        self._jobs: list[JobService] = []
        self._private: PrivateServices | None = None

    @property
    def all_jobs(self) -> list[JobService]:
        """The classifier's, then the chat model's if there is one. Raises `StillLoading` until `load` has ended."""
        if not self._jobs:
            raise StillLoading
        return self._jobs

    def policies(self) -> PolicyStore:
        """Raises `StillLoading` until `load` has ended."""
        if not self._policies:
            raise StillLoading
        return self._policies

    async def in_redis[T](self, work: Callable[[], T]) -> T:
        """Return the result of `work`. Raises `Unavailable` if it cannot reach Redis."""
        # On Starlette's threads, which classification does not use: a Redis that hangs cannot hold it up.
        with reaching_redis(self._redis_trouble):
            return await run_in_threadpool(work)

    def jobs(self, model: str | None) -> JobService:
        """Return those of the served `model`, by default the classifier. Any other name raises `InvalidInput`."""
        names = [each.defended.model.name for each in self.all_jobs]
        if model and model not in names:
            raise InvalidInput(f"The model {quoted(model)} is not served here. Name {' or '.join(names)}.")
        return self.all_jobs[names.index(model) if model else 0]

    def load(self) -> Classifier:
        """Load the models and return the classifier. From now on each serves the circuit that is active in Redis."""
        settings = self._settings
        kinds: list[tuple[type[DefendedModel[Any, Any]], str]] = [(Classifier, settings.model)]
        if settings.vlm:
            from textblind.vlm.chat_model import ChatModel

            kinds.append((ChatModel, settings.vlm))
        models = {kind: kind.load_model(name, settings) for kind, name in kinds}
        if not (url := self._url):
            self._private = PrivateServices(settings, [model.fingerprint for model in models.values()])
            url = self._private.url
            self._private.wait_until_ready()
        defended: list[Any] = []
        for kind, model in models.items():
            store = CircuitStore(connect(url), model.fingerprint)
            defended.append(kind(model, settings=settings, report=_log_mining(), store=store))
        if trouble := self._redis_trouble():
            log.error("Classification works, but mining does not: %s", trouble)
        if settings.vlm:
            defended[1].warm_up()
            self.chat_model = defended[1]
        self._policies = policies = PolicyStore(connect(url), models[Classifier].fingerprint)
        Thread(target=policies.follow, name="policies", daemon=True).start()
        self._jobs = [JobService(each, connect(url)) for each in defended]
        for service in self._jobs:
            Thread(target=service.follow, args=[self._observe], name="follow", daemon=True).start()
        return defended[0]

    def _redis_trouble(self) -> str | None:
        """Return why the private Redis is not running, if that is known."""
        return self._private.trouble() if self._private else None

    def close(self) -> None:
        if self._private:
            self._private.close()

    def _observe(self, reached: JobQueue | None) -> None:
        self._metrics.show_jobs([service.queue for service in self._jobs] if reached else None)


def _log_mining() -> Report:
    seen: set[str] = set()

    def report(stage: str, done: float) -> None:
        if stage not in seen:
            seen.add(stage)
            log.info("Mining: %s (%.0f%% done)", stage, 100 * done)

    return report
