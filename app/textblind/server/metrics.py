"""Prometheus metrics. Only an admin can add label values, and their number is bounded."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from itertools import chain, product
from types import SimpleNamespace
from typing import Any, get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Metric,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.samples import Sample

from textblind.defended.model import DefendedModel
from textblind.jobs.queue import JobQueue
from textblind.jobs.records import STATUSES
from textblind.schemas import Check, Classification, Defense

HF_ROUTE = "/hf/zero-shot-image-classification"
# Also what a front end answers itself.
INFERENCE_ROUTES = (
    "/classify",
    "/classify/batch",
    "/check",
    "/check/batch",
    "/embed",
    "/embeddings",
    "/v1/embeddings",
    HF_ROUTE,
)
MOST_COUNTED_RULES = 1_000  # further ones are counted together
SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()
        self.elsewhere: list[Callable[[], Awaitable[list[Metric]]]] = []  # each front end's latest `counts`
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        counter = partial(Counter, namespace="textblind", registry=registry)
        gauge = partial(Gauge, namespace="textblind", registry=registry)
        histogram = partial(Histogram, namespace="textblind", registry=registry, buckets=SECONDS)
        self.requests = counter("requests", "Requests answered.", ["route", "status"])
        self.key_requests = counter("key_requests", "Requests answered, by the API key's name.", ["key", "status"])
        self.request_duration = histogram("request_duration_seconds", "Time to answer a request.", ["route"])
        self.stage_duration = histogram("stage_duration_seconds", "Time spent in one stage of the work.", ["stage"])
        self.batch_size = histogram("batch_size", "Images in a forward pass.", buckets=(1, 2, 4, 8, 16, 32, 64, 128))
        self.queue_depth = gauge("queue_depth", "Images accepted and not yet answered.")
        self._images = counter("images", "Images classified, or read in a chat.", ["defense"])
        self._detected = counter("text_detected", "Images in which text was found.")
        self._confusions = counter("text_confusions", "Images whose text changed the undefended answer.")
        self._checks = counter("policy_checks", "Images checked against a stored policy.", ["policy"])
        self._flags = counter("policy_flags", "Rules broken, by `picture` or `writing`.", ["policy", "rule", "source"])
        self._counted_rules: set[tuple[str, str]] = set()
        self._label_cache = counter("label_cache", "Label lookups.", ["result"])
        self._circuit = gauge("circuit_info", "The active circuit.", ["model", "circuit", "device"])
        # Apart from circuit_info, whose series count the replicas.
        self._vlm_circuit = gauge(
            "vlm_circuit_info", "The vision-language model's active circuit.", ["model", "circuit"]
        )
        self.chats = gauge("chats", "Chat requests accepted and not yet finished.")
        self.chat_tokens = counter("chat_tokens", "Tokens that the vision-language model read and wrote.", ["kind"])
        self._self_check = gauge(
            "circuit_self_check", "The active circuit's self-check, 0 to 1.", ["defense", "figure"]
        )
        self._redis_up = gauge("redis_up", "Whether Redis answers.")
        self._jobs = gauge("mining_jobs", "Pending and recent mining jobs, the same on every replica.", ["status"])
        self._workers = gauge("mining_workers", "Workers that take jobs, for the served model that has fewest.")
        self._last_failure = gauge("mining_last_failure_timestamp_seconds", "When a job last failed, or 0.")
        # A series that starts at zero lets rate() see its first event.
        for defense in get_args(Defense):
            self._images.labels(defense)
        for route, status in product(INFERENCE_ROUTES, (200, 429, 500, 503)):
            self.requests.labels(route, status)
        self.count_lookups(0, 0)

    async def text(self) -> bytes:
        """Return Prometheus's text format, with the counts of all the server's processes added up."""
        others = await asyncio.gather(*(counts() for counts in self.elsewhere))
        families = _added(chain(self._registry.collect(), *others))
        return generate_latest(SimpleNamespace(collect=lambda: families))

    def counts(self) -> list[Metric]:
        return [family for family in self._registry.collect() if family.type in ("counter", "histogram")]

    def count_answer(self, answer: Classification | Check) -> None:
        self.count_image(answer.defense, bool(answer.text.boxes))
        self._confusions.inc(answer.text_confusion)

    def count_check(self, check: Check) -> None:
        self.count_answer(check)
        if not (policy := (check.policy or "").partition("@")[0]):
            return
        for rule in check.rules:
            if (policy, rule) not in self._counted_rules and len(self._counted_rules) < MOST_COUNTED_RULES:
                self._counted_rules.add((policy, rule))
                for source in "picture", "writing":  # so that rate() sees the first flag
                    self._flags.labels(policy, rule, source)
        self._checks.labels(policy).inc()
        for source, rules in ("picture", check.flags), ("writing", check.written):
            for rule in rules:
                self._flags.labels(policy, rule if (policy, rule) in self._counted_rules else "(other)", source).inc()

    def count_image(self, defense: Defense, has_text: bool) -> None:
        self._images.labels(defense).inc()
        self._detected.inc(has_text)

    def count_lookups(self, hits: int, misses: int) -> None:
        self._label_cache.labels("hit").inc(hits)
        self._label_cache.labels("miss").inc(misses)

    def show_jobs(self, queues: Sequence[JobQueue] | None) -> None:
        """Publish the queues' figures. None means that Redis is down, and the last figures then stay."""
        if queues:
            counts = [queue.counts() for queue in queues]
            for status in STATUSES:
                self._jobs.labels(status).set(sum(each[status] for each in counts))
            self._workers.set(min(queue.workers() for queue in queues))
            self._last_failure.set(max(queue.last_failure() for queue in queues))
        self._redis_up.set(queues is not None)

    def show_circuits(self, classifier: DefendedModel[Any, Any], chat_model: DefendedModel[Any, Any] | None) -> None:
        """Publish which circuits are active, and the classifier's self-check."""
        for gauge, defended, more in (
            (self._circuit, classifier, [classifier.model.runtime.device]),
            (self._vlm_circuit, chat_model, []),
        ):
            gauge.clear()
            if defended:
                gauge.labels(defended.model.name, defended.shield.id, *more).set(1)
        for defense, figures in classifier.shield.circuit.self_check.defenses.items():
            for figure, value in figures:
                if value is not None:
                    self._self_check.labels(defense, figure).set(value)


def _added(families: Iterable[Metric]) -> list[Metric]:
    """Merge the families that have the same name, adding up the series that have the same labels."""
    first, series = dict[str, Metric](), defaultdict[str, dict[object, Sample]](dict)
    for family in families:
        first.setdefault(family.name, family)
        for sample in family.samples:
            key, sums = (sample.name, *sample.labels.items()), series[family.name]
            sums[key] = sample._replace(value=sample.value + sums[key].value) if key in sums else sample
    for name, family in first.items():
        family.samples = list(series[name].values())
    return list(first.values())
