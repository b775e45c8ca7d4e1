"""The five architectures of Liu et al., by name and with random weights, through parity, mining and serving.

Depth is cut to two blocks. FULL_DEPTH=1 runs the whole image towers, which takes minutes and 18 GB.
"""

import os

import open_clip
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from paper import PUBLISHED
from server.harness import serving
from textblind import Classifier, Settings
from textblind.errors import ModelError
from textblind.inputs.labels import common_labels
from textblind.mining.backbone_miner import BackboneMiner
from textblind.mining.recipe import Recipe
from textblind.models.backbone import Backbone


def random_weights(architecture, tag, image, file, monkeypatch):
    """Saves them where the tag's download would be, and returns open_clip's own embedding of `image`."""
    config = open_clip.get_model_config(architecture)
    config["text_cfg"]["layers"] = 1
    if not os.environ.get("FULL_DEPTH"):
        config["vision_cfg"]["layers"] = 2
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, architecture, config)
    monkeypatch.setattr(open_clip.factory, "download_pretrained", lambda *_, **__: str(file))
    torch.manual_seed(0)
    facts = open_clip.get_pretrained_cfg(architecture, tag)
    model, _, preprocess = open_clip.create_model_and_transforms(
        architecture, image_mean=facts["mean"], image_std=facts["std"]
    )
    save_file(model.state_dict(), file)
    with torch.no_grad():
        return model.eval().encode_image(preprocess(image)[None], normalize=True)[0]


@pytest.mark.parametrize("name", PUBLISHED)
def test_it_equals_open_clip_and_mines_and_serves(name, goose_cat, tmp_path, monkeypatch):
    file, image = tmp_path / "weights.safetensors", Image.open(goose_cat)
    expected = random_weights(*name.split(":"), image, file, monkeypatch)
    settings = Settings(model=name, precision="fp32", compile=False, allow_failed_circuit=True)
    backbone = Backbone.load(settings)
    file.unlink()
    few = common_labels()._replace(labels=common_labels().labels[:10])  # all would take most of the time
    monkeypatch.setattr("textblind.mining.miner.common_labels", lambda: few)
    recipe = Recipe(recipe="paper", samples=8, check_samples=8, directions=1, vocabulary=["cat", "goose"])
    classifier = Classifier(backbone, settings=settings, circuit=BackboneMiner(backbone, recipe).run())

    [features] = classifier.encode([image])
    assert (torch.from_numpy(features.embeddings[0]) - expected).abs().max() < 1e-4
    with serving(settings) as server:
        server.load(classifier)
        answer = server.classify(goose_cat.read_bytes(), defense="reweight").json()
    assert (answer["model"], answer["defense"], answer["circuit"]) == (name, "reweight", classifier.shield.id)


def test_a_failed_download_names_the_model_and_the_cure(monkeypatch):
    def refuse(*_, **__):
        raise FileNotFoundError("403 Forbidden")

    monkeypatch.setattr(open_clip.factory, "download_pretrained", refuse)
    with pytest.raises(ModelError, match=r"laion2b_s34b_b88k.*network.*folder.*403"):
        Backbone.load(Settings(model="ViT-B-16:laion2b_s34b_b88k"))
