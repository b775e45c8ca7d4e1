import gc
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from textblind import Settings
from textblind.errors import InvalidInput
from textblind.mining import ntas
from textblind.mining.backbone_miner import BackboneMiner
from textblind.mining.corpus import Corpus
from textblind.mining.recipe import Recipe
from textblind.models.backbone import Backbone


@pytest.fixture(scope="module")
def backbone(reader):
    return Backbone.load(Settings(model=reader.model, batch_size=4))


@pytest.fixture
def photos(reader):
    return sorted(reader.photos.iterdir())


@pytest.fixture
def mine(backbone, reader):
    def run(photos=None, report=lambda stage, done: None, backbone=backbone, **fields):
        recipe = Recipe.parse({"samples": 16, "check_samples": 8, "vocabulary": reader.words} | fields)
        return BackboneMiner(backbone, recipe, photos, report=report).run()

    return run


@pytest.mark.parametrize("on_photos", [True, False])
def test_the_same_seed_gives_the_same_circuit_and_another_does_not(mine, photos, on_photos):
    first, again, other = (mine(photos if on_photos else None, seed=seed) for seed in (3, 3, 4))
    assert first.id == again.id
    assert first.head_scores != other.head_scores
    assert first.text_direction.probes != other.text_direction.probes


def test_the_batch_size_does_not_change_what_is_mined(mine, reader, photos):
    settings = (Settings(model=reader.model, precision="fp32", batch_size=size) for size in (3, 16))
    few, many = (mine(photos, backbone=Backbone.load(each)) for each in settings)
    assert few.head_scores[1] == pytest.approx(many.head_scores[1], abs=1e-3)


def test_the_paper_recipe_has_the_papers_values():
    paper = {"samples": 1280, "overlay": "band", "query": "first", "first_layer": 0.8, "prune": False}
    paper |= {"directions": 16, "reduction": "mean", "z": 1, "alpha": 1}
    assert Recipe(recipe="paper").model_dump(include=set(paper)) == paper
    assert Recipe(recipe="paper", samples=64).samples == 64


@pytest.mark.parametrize("change", [{"overlay": "band"}, {"query": "first"}, {"reduction": "sum"}, {"directions": 1}])
def test_each_scoring_parameter_takes_effect_and_is_recorded(mine, small, change):
    backbone = Backbone.load(Settings(**small))
    circuit = mine(backbone=backbone, **change)
    assert circuit.head_scores != mine(backbone=backbone).head_scores
    assert change.items() <= circuit.parameters.items()


@pytest.mark.parametrize(("first_layer", "layers"), [(0, [0, 1, 2]), (0.5, [1, 2]), (1, [1, 2])])
def test_heads_are_scored_from_the_first_layer_through_the_pooling_head(mine, small, first_layer, layers):
    assert list(mine(backbone=Backbone.load(Settings(**small)), first_layer=first_layer).head_scores) == layers


def test_unreadable_photos_are_skipped_counted_and_named(mine, photos, tmp_path, caplog):
    good = [shutil.copy(photo, tmp_path) for photo in photos[:17]]
    bad = {"empty.png": b"", "notes.jpg": b"not a picture", "cut.png": photos[0].read_bytes()[:200]}
    for name, data in bad.items():
        (tmp_path / name).write_bytes(data)
    circuit = mine([*good, *(tmp_path / name for name in bad)], samples=32)
    assert circuit.parameters["skipped"] == 3
    assert [caplog.text.count(name) for name in bad] == [1, 1, 1]


def test_pil_images_that_are_not_yet_loaded_give_their_files_circuit(mine, goose_cat, tmp_path):
    files = [tmp_path / f"{number}.jpg" for number in range(10)]
    for number, file in enumerate(files):
        Image.open(goose_cat).resize((100, 80) if number % 2 else (120, 4_000)).save(file)
    for seed in range(4):
        assert mine([Image.open(file) for file in files], seed=seed) == mine(files, seed=seed)


def test_too_few_photos_are_refused(mine, photos):
    with pytest.raises(InvalidInput, match="at least 10 photos"):
        mine(photos[:9])


def test_photos_that_are_all_unreadable_are_refused(mine):
    with pytest.raises(InvalidInput, match="can be read"):
        mine([b"not a picture"] * 20)


def test_a_vocabulary_of_one_word_twice_is_refused(mine):
    with pytest.raises(InvalidInput, match="two different words"):
        mine(vocabulary=["ox", "OX"])


def test_no_photo_is_both_mined_on_and_checked_on(backbone):
    corpus = Corpus(backbone, [Image.new("RGB", (64, 64), (red, 0, 0)) for red in range(20)], Settings(), seed=0)
    parts = [corpus.images(part, 40, np.random.default_rng(0)) for part in ("mine", "tune", "check")]
    reds = [{image.getpixel((0, 0))[0] for image in part} for part in parts]
    assert sorted(red for part in reds for red in part) == list(range(20))


def test_memory_does_not_grow_with_the_number_of_samples(mine, photos):
    def live_bytes():
        objects = gc.get_objects()
        tensors = sum(each.nbytes for each in objects if type(each) is torch.Tensor)
        return tensors + sum(each.width * each.height for each in objects if issubclass(type(each), Image.Image))

    def held_at_the_last_batch(samples):
        batches, held = [], []

        def report(stage, done):
            batches.append(stage)
            if stage == "survey" and batches.count(stage) == samples // 4:
                gc.collect()
                held.append(live_bytes())

        mine(photos, report, samples=samples)
        return held[0]

    one_image = 64 * 64 * 3
    assert held_at_the_last_batch(240) - held_at_the_last_batch(16) < 4 * one_image


def test_progress_rises_through_every_stage(mine, photos):
    reports = []
    mine(photos, lambda stage, done: reports.append((stage, done)))
    stages, shares = zip(*reports, strict=True)
    assert list(dict.fromkeys(stages)) == ["words", "survey", "print", "tune", "prune", "calibrate", "check"]
    assert list(shares) == sorted(set(shares))
    assert shares[0] == 0
    assert 0.8 < shares[-1] <= 1


def test_pruning_drops_heads_that_do_not_read(mine, reader, photos, monkeypatch):
    monkeypatch.setattr(ntas, "outliers", lambda scores, z: list(range(len(scores))))
    everything, pruned = (mine(photos, check_samples=32, prune=prune) for prune in (False, True))
    assert len(everything.heads) == 8
    assert [(head.layer, head.head) for head in pruned.heads] == reader.heads
