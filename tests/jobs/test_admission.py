"""A circuit whose own defense is not allowed would fail every request that leaves the choice to it."""

from threading import Event

import pytest

from textblind import Classifier, Settings
from textblind.errors import CircuitError
from textblind.jobs.desk import Desk, active_circuit
from textblind.jobs.task import Task
from textblind.mining.recipe import Recipe


@pytest.fixture
def desk(redis_server, reader, reader_circuit, tmp_path):
    redis_server.client.flushall()
    settings = Settings(model=reader.model, data_dir=tmp_path, allowed_defenses="ablate", allow_failed_circuit=True)
    classifier = Classifier(settings=settings, circuit=reader_circuit.model_copy(update={"default_defense": "ablate"}))
    return Desk(redis_server.url, classifier, reader.model, 64, None)


def test_it_is_not_served_even_if_another_replica_activates_it(desk, redis_server, reader_circuit, photos):
    desk.store.add(other := reader_circuit.model_copy(update={"default_defense": "redirect"}))
    with pytest.raises(CircuitError, match="TEXTBLIND_ALLOWED_DEFENSES"):
        desk.activate(other.id)
    assert desk.store.active_id() is None

    desk.store.activate(other.id)
    with pytest.raises(CircuitError):
        desk.catch_up()
    assert desk.served.classify(photos[0], ["ox", "i"]).defense == "ablate"
    assert active_circuit(redis_server.url, other.fingerprint, desk.served.settings, patience=0) is None


def test_a_job_stores_it_and_says_why_it_is_not_activated(desk, redis_server, reader):
    recipe = Recipe(samples=8, check_samples=8, z=10, vocabulary=reader.words)  # with no heads, it hides patches
    served, job_id = desk.served, desk.submit(recipe, True, [], None).id
    Task(job_id, redis_server.client, served.backbone.fingerprint, served.settings, Event()).run(
        lambda: served.backbone
    )
    job = desk.queue.get(job_id)

    assert (job.status, job.activated, desk.store.has(job.circuit)) == ("succeeded", False, True)
    assert "TEXTBLIND_ALLOWED_DEFENSES" in job.reason
