import json
import re

import open_clip
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import BertConfig

import checkpoints
from textblind import Settings
from textblind.errors import ModelError, UnsupportedModel
from textblind.models.backbone import Backbone
from textblind.models.loading import from_open_clip, from_transformers, sources


def load(model, **settings):
    return Backbone.load(Settings(model=str(model), device="cpu", **settings))


@pytest.fixture(autouse=True)
def _no_downloads(monkeypatch):
    def download(*args, **kwargs):
        pytest.fail("Weights were downloaded")

    monkeypatch.setattr(open_clip.factory, "download_pretrained", download)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("RN50:openai", "ResNet"),
        ("convnext_base_w:laion2b_s13b_b82k", "convnext_base"),
        ("coca_ViT-B-32:laion2b_s13b_b90k", "not a contrastive"),
        ("EVA02-B-16:merged2b_s8b_b131k", "eva02"),
        ("ViT-L-14-CLIPA:datacomp1b", "class token"),
        ("PE-Core-B-16:meta", "pe_core"),
        ("MobileCLIP-B:datacompdr", "mci"),
    ],
)
def test_an_unsupported_architecture_is_refused_by_name_before_any_download(name, reason):
    with pytest.raises(UnsupportedModel, match=f"{re.escape(name)} is not supported: [^.]*{reason}"):
        load(name)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"pool_type": "avg"}, "class token"),
        ({"ls_init_value": 0.1}, "customised"),
        ({"qk_norm": True}, "customised"),
        ({"image_size": [64, 32]}, "not square"),
        ({"preprocess": {"resize_mode": "longest"}}, "pads"),
    ],
)
def test_a_vit_that_the_tower_cannot_reproduce_is_refused(tmp_path, options, reason):
    with pytest.raises(UnsupportedModel, match=f"not supported: [^.]*{reason}"):
        load(checkpoints.open_clip_vit(tmp_path, **options))


def test_a_transformers_model_that_is_not_clip_is_refused_by_name(tmp_path):
    BertConfig().save_pretrained(tmp_path)
    with pytest.raises(UnsupportedModel, match="its architecture is bert"):
        load(tmp_path)


def test_a_config_that_spells_out_the_default_tokenizer_loads(tmp_path):
    expected = load(checkpoints.open_clip_vit(tmp_path)).text.tokenize("a cat")
    config = checkpoints.open_clip_config()
    config["text_cfg"] |= {"tokenizer_mode": None, "tokenizer_type": ""}
    assert load(checkpoints.describe_open_clip(tmp_path, config)).text.tokenize("a cat") == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("./no/such/folder", "does not exist"),
        ("ViT-Z-99:openai", "no architecture 'ViT-Z-99'"),
        ("ViT-B-16:laion", "no weights tagged 'laion'.*laion2b_s34b_b88k"),
        ("ViT-B-16", "ViT-B-16:TAG.*laion2b_s34b_b88k"),
        ("not a model name", "Could not load the model not a model name"),
    ],
)
def test_a_wrong_name_is_explained(name, message):
    with pytest.raises(ModelError, match=message):
        load(name)


def test_an_empty_folder_is_explained(tmp_path):
    with pytest.raises(ModelError, match=r"neither config\.json nor open_clip_config\.json"):
        load(tmp_path)


@pytest.mark.parametrize("make", [checkpoints.open_clip_vit, checkpoints.transformers_clip])
@pytest.mark.parametrize("damage", ["absent", "cut short", "incomplete"])
def test_damaged_weights_are_never_replaced_by_random_ones(tmp_path, make, damage):
    [path] = make(tmp_path).glob("*.safetensors")
    data, weights = path.read_bytes(), {name: tensor.clone() for name, tensor in load_file(path).items()}
    path.unlink()
    if damage == "cut short":
        path.write_bytes(data[: len(data) // 2])
    elif damage == "incomplete":
        save_file({name: tensor for name, tensor in weights.items() if "class_embedding" not in name}, path)
    with pytest.raises(ModelError, match=re.escape(str(tmp_path))):
        load(tmp_path)


@pytest.mark.parametrize("refusal", [OSError("no config.json"), UnsupportedModel("it", "it is a timm wrapper")])
def test_a_hub_repository_that_only_open_clip_can_read_is_read_by_it(tmp_path, monkeypatch, refusal):
    folder = checkpoints.open_clip_vit(tmp_path)

    def refuse(name):
        raise refusal

    def download(repository, filename="open_clip_model.safetensors", **options):
        return str(folder / filename)

    monkeypatch.setattr(from_transformers, "load", refuse)
    monkeypatch.setattr(sources, "hf_hub_download", download)
    monkeypatch.setattr(open_clip.factory, "download_pretrained_from_hf", download)
    assert load("someone/model").fingerprint == load(folder).fingerprint


@pytest.mark.parametrize(("tag", "quick_gelu"), [("openai", True), ("laion2b_s34b_b79k", False)])
@torch.no_grad()
def test_only_an_openai_tag_gets_quick_gelu(tmp_path, monkeypatch, tag, quick_gelu):
    [weights] = checkpoints.open_clip_vit(tmp_path, quick_gelu=quick_gelu).glob("*.safetensors")
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "ViT-B-32", checkpoints.open_clip_config())
    monkeypatch.setattr(open_clip.factory, "download_pretrained", lambda *args, **kwargs: str(weights))
    tagged, expected = (load(name, precision="fp32") for name in (f"ViT-B-32:{tag}", tmp_path))
    pixels = torch.randn(2, 64, 64, 3, generator=torch.Generator().manual_seed(0))
    prompts = [expected.text.tokenize("a cat")]
    torch.testing.assert_close(tagged.tower(pixels), expected.tower(pixels))
    torch.testing.assert_close(tagged.text.embed(prompts), expected.text.embed(prompts))


def test_the_tokenizer_does_not_keep_every_word_it_has_seen(monkeypatch):
    monkeypatch.setattr(from_open_clip, "TOKENIZER_CACHE_WORDS", 20)
    tokenizer, plain = open_clip.SimpleTokenizer(), open_clip.SimpleTokenizer()
    model = open_clip.create_model("ViT-B-32", **checkpoints.open_clip_config())
    text = from_open_clip.adapt("small", model, tokenizer).text
    for word in open_clip.IMAGENET_CLASSNAMES[:100]:
        assert list(text.tokenize(word)) == plain.encode(word, add_special_tokens=True)
    assert len(tokenizer.cache) == 20


def test_the_fingerprint_does_not_depend_on_precision(tmp_path):
    [path] = checkpoints.open_clip_vit(tmp_path).glob("*.safetensors")
    prints = {load(tmp_path, precision=precision).fingerprint for precision in ("fp32", "bf16")}
    save_file({name: tensor.bfloat16() for name, tensor in load_file(path).items()}, tmp_path / "rounded")
    (tmp_path / "rounded").replace(path)
    assert prints == {load(tmp_path).fingerprint}


@pytest.mark.parametrize("name", ["conv1.weight", "transformer.resblocks.1.mlp.c_proj.bias", "ln_post.weight", "proj"])
def test_the_fingerprint_changes_with_any_one_weight(tmp_path, name):
    [path] = checkpoints.open_clip_vit(tmp_path).glob("*.safetensors")
    before, weights = load(tmp_path).fingerprint, {key: tensor.clone() for key, tensor in load_file(path).items()}
    weights[f"visual.{name}"].view(-1)[-1] += 0.1
    save_file(weights, path)
    assert load(tmp_path).fingerprint != before


def test_a_processor_that_does_not_give_the_towers_square_is_refused(tmp_path):
    path = checkpoints.transformers_clip(tmp_path) / "preprocessor_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"do_center_crop": False}))
    with pytest.raises(UnsupportedModel, match="neither squashes nor centre-crops"):
        load(tmp_path)


def test_a_differentiable_backbone_passes_gradients_to_the_pixels(tmp_path):
    settings = Settings(model=str(checkpoints.open_clip_vit(tmp_path)), device="cpu")
    pixels = torch.zeros(1, 64, 64, 3, requires_grad=True)
    Backbone.load(settings, differentiable=True).tower(pixels).sum().backward()
    assert pixels.grad.abs().sum() > 0
