"""A circuit whose own defense is not allowed would fail every request that leaves the choice to it."""

from functools import partial
from threading import Event

import pytest

from textblind import Classifier, Settings
from textblind.defended.circuit_files import CircuitFiles
from textblind.errors import CircuitError
from textblind.jobs.service import JobService
from textblind.jobs.store import CircuitStore
from textblind.jobs.task import Task
from textblind.mining.recipe import Recipe


@pytest.fixture
def service(redis_server, reader, reader_circuit, tmp_path):
    redis_server.client.flushall()
    settings = Settings(model=reader.model, data_dir=tmp_path, allowed_defenses="ablate", allow_failed_circuit=True)
    CircuitFiles(tmp_path, reader_circuit.fingerprint).keep(
        reader_circuit.model_copy(update={"default_defense": "ablate"})
    )
    store = CircuitStore(redis_server.client, reader_circuit.fingerprint)
    return JobService(Classifier(settings=settings, store=store), redis_server.client)


def test_it_is_not_served_even_if_another_replica_activates_it(service, reader_circuit, photos):
    classifier, store = service.defended, service.store
    store.add(other := reader_circuit.model_copy(update={"default_defense": "redirect"}))
    with pytest.raises(CircuitError, match="TEXTBLIND_ALLOWED_DEFENSES"):
        classifier.active.activate(other.id)
    assert store.active_id() is None

    store.activate(other.id)
    with pytest.raises(CircuitError):
        classifier.active.sync()
    assert classifier.classify(photos[0], ["ox", "i"]).defense == "ablate"
    assert Classifier(settings=classifier.settings, store=store).shield.id == classifier.shield.id


def test_a_job_stores_it_and_says_why_it_is_not_activated(service, redis_server, reader):
    recipe = Recipe(samples=8, check_samples=8, z=10, vocabulary=reader.words)  # with no heads, it hides patches
    classifier, job_id = service.defended, service.submit(recipe, True, [], None).id
    task = Task(job_id, redis_server.client, classifier.model.fingerprint, classifier.settings, Event())
    task.run(lambda: partial(classifier.miner_type, classifier.model))
    job = service.queue.get(job_id)

    assert (job.status, job.activated, service.store.has(job.circuit)) == ("succeeded", False, True)
    assert "TEXTBLIND_ALLOWED_DEFENSES" in job.reason
