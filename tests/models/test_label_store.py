import numpy as np
import pytest

import checkpoints
from textblind import Settings
from textblind.inputs.labels import LabelSet
from textblind.models.backbone import Backbone
from textblind.models.embedder import LabelEmbedder
from textblind.models.label_store import LabelStore

LABELS = LabelSet(("secretcat", "goose"), ("a {}",))


def embedded(label_set, **settings):
    """The vectors from a new start, and how many prompts the text tower read for them."""
    backbone, read = Backbone.load(chosen := Settings(**settings)), []
    embed = backbone.text.embed
    backbone.text.embed = lambda prompts: read.extend(prompts) or embed(prompts)
    return LabelEmbedder(backbone, chosen).embed(label_set), len(read)


def test_known_labels_outlast_a_restart_with_the_same_weights_precision_and_template(small, tmp_path):
    same = {"model": small["model"], "data_dir": tmp_path / "data", "precision": "fp32"}
    (first, computed), (again, recomputed) = (embedded(LABELS, **same) for _ in range(2))
    assert (computed, recomputed) == (2, 0) and np.array_equal(first, again)
    assert b"secretcat" not in (tmp_path / "data/labels.sqlite").read_bytes()
    assert embedded(LABELS._replace(templates=("the {}",)), **same)[1] == 2
    assert embedded(LABELS, **same | {"precision": "bf16"})[1] == 2
    assert embedded(LABELS, **same | {"model": str(checkpoints.transformers_siglip(tmp_path / "other"))})[1] == 2


def test_what_people_search_for_is_not_written_down(small, tmp_path):
    embedded(LabelSet.of_texts(["my street"], Settings()), model=small["model"], data_dir=tmp_path, precision="fp32")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("damaged", ["data", "data/labels.sqlite"])
def test_a_store_that_cannot_be_used_only_costs_time(small, tmp_path, damaged):
    (tmp_path / damaged).parent.mkdir(exist_ok=True)
    (tmp_path / damaged).write_text("not what it should be" * 100)
    assert embedded(LABELS, model=small["model"], data_dir=tmp_path / "data")[1] == 2


def test_only_the_newest_are_kept(tmp_path):
    store = LabelStore(tmp_path / "labels", size=2)
    for key in b"a", b"b", b"c":
        store.keep({key: np.ones(3, np.float32)})
    assert list(store.get([b"a", b"b", b"c"])) == [b"b", b"c"]
