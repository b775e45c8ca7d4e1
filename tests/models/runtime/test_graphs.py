"""What surrounds a CUDA graph, on any machine. benchmarks/gpu.py checks the graphs themselves."""

from itertools import product

import numpy as np
import pytest
import torch

from textblind import Classifier, Settings
from textblind.classify.forward import BatchItem
from textblind.classify.preparation import prepare
from textblind.models.runtime import graphs


def rerunning(work, batch):
    """Like a graph, it reads one buffer and overwrites the same results each time."""
    results = work(batch)
    return graphs.Recording(batch, results, lambda: [a.copy_(b) for a, b in zip(results, work(batch), strict=True)])


def stale(work, batch):
    return graphs.Recording(batch, work(batch), lambda: None)


def refusing(work, batch):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize("record", [rerunning, stale, refusing])
def test_every_batch_size_gets_its_own_results_even_if_recording_fails(monkeypatch, record):
    monkeypatch.setattr(graphs, "record", record)
    doubled = graphs.Graphs(lambda rows: [2 * rows])
    batches = [torch.arange(1.0, size + 1) * size for size in (3, 4, 1, 7, 3, 5)]

    results = [doubled(batch) for batch in batches]

    assert [result.tolist() for [result] in results] == [(2 * batch).tolist() for batch in batches]
    assert doubled.failed == (record is not rerunning)


def test_running_out_of_memory_leaves_the_graphs_on(monkeypatch):
    def cramped(work, batch):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(graphs, "record", cramped)
    doubled = graphs.Graphs(lambda rows: [2 * rows])
    with pytest.raises(torch.OutOfMemoryError):
        doubled(torch.ones(2))
    assert not doubled.failed


def test_only_hiding_on_the_active_circuit_is_replayed(monkeypatch, small, goose_cat):
    recorded = []
    monkeypatch.setattr(graphs, "record", lambda work, batch: recorded.append(len(batch)) or rerunning(work, batch))
    classifier = Classifier(settings=Settings(**small))
    image = prepare(goose_cat, classifier.model.spec, classifier.settings)
    other = classifier.shield.circuit.model_copy(update={"residue": None, "alpha": 0.5})
    shields = classifier.shield, classifier.active.shield_for(other)

    for active, shield, defense in product(shields, shields, ["redirect", "ablate", "selective", "redirect"]):
        item = BatchItem(image, shield, defense)
        np.testing.assert_equal(
            classifier.forward.begin([item], active).results(), classifier.forward.begin([item]).results()
        )
    assert recorded == [1, 1, 1, 1]
