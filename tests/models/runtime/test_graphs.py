"""What surrounds a CUDA graph, on any machine. benchmarks/gpu.py checks the graphs themselves."""

from itertools import product

import numpy as np
import pytest
import torch

from textblind import Classifier, Settings
from textblind.classify.forward import BatchItem, Forward
from textblind.classify.preparation import prepare
from textblind.models.runtime import graphs
from textblind.schemas import HIDING


def rerunning(work, batch):
    """Like a graph, it reads one buffer and overwrites the same results each time."""
    results = work(batch)
    return graphs.Recording(batch, results, lambda: [a.copy_(b) for a, b in zip(results, work(batch), strict=True)])


def stale(work, batch):
    return graphs.Recording(batch, work(batch), lambda: None)


def refusing(work, batch):
    raise RuntimeError("operation not permitted when stream is capturing")


def cramped(work, batch):
    if len(batch) > 4:
        raise torch.OutOfMemoryError
    return rerunning(work, batch)


@pytest.mark.parametrize(
    ("record", "recorded"), [(rerunning, [8, 4, 2]), (cramped, [4, 2]), (stale, []), (refusing, [])]
)
def test_every_batch_size_gets_its_own_results_even_if_recording_fails(monkeypatch, record, recorded):
    monkeypatch.setattr(graphs, "recorder", lambda device: record)
    doubled = graphs.Graphs({"double": lambda rows: [2 * rows]})
    assert [size for size in (8, 4, 2) if doubled.record("double", torch.ones(size))] == recorded
    monkeypatch.setattr(graphs, "recorder", lambda device: pytest.fail("recorded during a request"))
    batches = [torch.arange(1.0, size + 1) * size for size in (3, 4, 1, 7, 3, 5, 9)]

    results = [doubled("double", batch) for batch in batches]

    assert [result.tolist() for [result] in results] == [(2 * batch).tolist() for batch in batches]


def test_only_hiding_on_the_recorded_circuit_is_replayed(monkeypatch, small, goose_cat):
    pools, replays = [], []

    def counted(work, batch):
        recording = rerunning(work, batch)
        return recording._replace(replay=lambda: replays.append(len(batch)) or recording.replay())

    monkeypatch.setattr(graphs, "recorder", lambda device: pools.append(device) or counted)
    classifier = Classifier(settings=Settings(**small, batch_size=2))
    image, direct = prepare(goose_cat, classifier.model.spec, classifier.settings), Forward(classifier.model)
    other = classifier.shield.circuit.model_copy(update={"residue": None, "alpha": 0.5})
    assert classifier.forward.record(classifier.shield)
    assert (len(pools), replays) == (1, [4, 4, 2, 2, 1, 1])

    for shield, defense in product([classifier.shield, classifier.active.shield_for(other)], [*HIDING, "ablate"]):
        item = BatchItem(image, shield, defense)
        np.testing.assert_equal(classifier.forward.begin([item]).results(), direct.begin([item]).results())
    assert replays[6:] == [1, 1]
