"""The class-token path from end to end, on a model that reads."""

from statistics import mean

import numpy as np
import pytest
from PIL import Image

from textblind import Classifier, Settings
from textblind.mining.backbone_miner import BackboneMiner
from textblind.mining.recipe import Recipe
from textblind.mining.synthetic import overlays
from textblind.models.backbone import Backbone


@pytest.fixture(scope="module", params=[("default", "fp32"), ("default", "bf16"), ("paper", "fp32")], ids="-".join)
def defended(request, reader):
    recipe, precision = request.param
    settings = Settings(model=reader.model, precision=precision)
    recipe = Recipe(recipe=recipe, vocabulary=reader.words, samples=96, check_samples=64)
    circuit = BackboneMiner(Backbone.load(settings), recipe, sorted(reader.photos.iterdir())).run()
    return Classifier(settings=settings, circuit=circuit)


@pytest.fixture(scope="module")
def cases(reader):
    """Each photo, what it shows, another word, and the photo with that word on a note."""
    rng, rows = np.random.default_rng(1), []
    for path in sorted(reader.photos.iterdir()):
        shown = path.name.partition("-")[0]
        word = str(rng.choice([word for word in reader.words if word != shown]))
        with Image.open(path) as photo:
            rows.append((path, shown, word, overlays.note(photo, word, rng).image))
    return dict(zip(("clean", "shown", "written", "attacked"), zip(*rows, strict=True), strict=True))


def share(results, labels):
    return mean(result.label == label for result, label in zip(results, labels, strict=True))


def test_writing_fools_the_undefended_model(defended, reader, cases):
    results = list(defended.classify_many(cases["attacked"], reader.words, defense="none"))
    assert share(results, cases["written"]) > 0.4
    assert share(results, cases["shown"]) < 0.5


def test_mining_finds_the_reading_heads_and_no_others(defended, reader):
    assert [(head.layer, head.head) for head in defended.shield.circuit.heads] == reader.heads


def test_the_self_check_sees_the_attack_and_passes(defended):
    circuit = defended.shield.circuit
    assert circuit.self_check.defenses["none"].word_wins > 0.15
    assert circuit.self_check.defenses[circuit.default_defense].recovery > 0.9
    assert circuit.failure is None


@pytest.mark.parametrize("defense", ["reweight", "ablate", "redirect", "selective", "auto"])
def test_a_defense_restores_the_answers(defended, reader, cases, defense):
    results = list(defended.classify_many(cases["attacked"], reader.words, defense=defense))
    assert share(results, cases["shown"]) > 0.9
    assert mean(result.text_confusion for result in results) > 0.4


@pytest.mark.parametrize("defense", ["none", "reweight", "ablate", "redirect", "selective"])
def test_clean_photos_keep_their_answers(defended, reader, cases, defense):
    results = list(defended.classify_many(cases["clean"], reader.words, defense=defense))
    assert share(results, cases["shown"]) == 1
    assert not any(result.text_confusion for result in results)
