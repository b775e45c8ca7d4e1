"""With no defense, textblind computes what the checkpoint's own library does, from the picture and the prompt on."""

from functools import partial
from typing import NamedTuple

import open_clip
import pytest
import torch
from PIL import Image
from torch.nn import functional as F
from transformers import AutoModel, AutoProcessor, AutoTokenizer

import checkpoints
from textblind import Classifier, Settings
from textblind.models.backbone import Backbone

LABELS = ["cat", "Canada goose", "mug"]
PROMPTS = [f"a photo of a {label}." for label in LABELS]
# Cropping these leaves margins that are even, and odd in both of the ways that rounding tells apart.
SIZES = [(64, 64), (65, 64), (64, 67), (301, 170), (97, 211), (23, 31)]

FAMILIES = {
    "transformers CLIP": checkpoints.transformers_clip,
    "transformers CLIP, patch 14, wide margin": partial(checkpoints.transformers_clip, side=60, patch=14, shortest=67),
    "transformers SigLIP": checkpoints.transformers_siglip,
    "open_clip ViT": checkpoints.open_clip_vit,
    "open_clip ViT, patch 14": partial(checkpoints.open_clip_vit, image_size=60, patch_size=14),
    "open_clip ViT, squashed": partial(
        checkpoints.open_clip_vit,
        preprocess={
            "mean": [0.2, 0.5, 0.7],
            "std": [0.3, 0.2, 0.4],
            "resize_mode": "squash",
            "interpolation": "bilinear",
        },
    ),
    "open_clip QuickGELU": partial(checkpoints.open_clip_vit, quick_gelu=True),
    "open_clip SigLIP": checkpoints.open_clip_siglip,
}


class Source(NamedTuple):
    images: torch.Tensor
    texts: torch.Tensor
    logits: torch.Tensor


def by_transformers(name, pictures):
    model, processor = AutoModel.from_pretrained(name), AutoProcessor.from_pretrained(name)
    context = model.config.text_config.max_position_embeddings
    inputs = processor(text=PROMPTS, images=pictures, padding="max_length", max_length=context, return_tensors="pt")
    output = model(input_ids=inputs.input_ids, pixel_values=inputs.pixel_values)
    images = model.get_image_features(pixel_values=inputs.pixel_values).pooler_output
    return Source(images, output.text_embeds, output.logits_per_image)


def by_open_clip(name, pictures):
    model, transform = open_clip.create_model_from_pretrained(f"local-dir:{name}")
    pixels = torch.stack([transform(picture) for picture in pictures])
    tokens = open_clip.get_tokenizer(f"local-dir:{name}")(PROMPTS)
    model.eval()
    return Source(model.encode_image(pixels), model.encode_text(tokens, True), model.get_logits(pixels, tokens)[0])


@pytest.fixture(scope="module", params=[*FAMILIES, "real SigLIP"])
def case(request, tmp_path_factory, goose_cat):
    with Image.open(goose_cat) as cat:
        pictures = [cat.resize(size) for size in SIZES]
        if request.param in FAMILIES:
            name = str(FAMILIES[request.param](tmp_path_factory.mktemp("family")))
        else:
            name, pictures = checkpoints.DEFAULT_MODEL, [cat.copy(), pictures[4]]
    with torch.no_grad():
        return name, pictures, (by_open_clip if "open_clip" in request.param else by_transformers)(name, pictures)


@torch.no_grad()
def ours(name, pictures, precision):
    """The classifier; the tower's embeddings, the shield's undefended ones, and the prompts'."""
    backbone = Backbone.load(settings := Settings(model=name, precision=precision, device="cpu"))
    classifier = Classifier(backbone, settings=settings, circuit=checkpoints.made_up_circuit(backbone))
    pixels = backbone.inputs([backbone.fit(picture) for picture in pictures])
    undefended = classifier.shield(pixels, ["none"] * len(pixels)).embeddings[:, 0]
    texts = backbone.text.embed([backbone.text.tokenize(prompt) for prompt in PROMPTS])
    return classifier, backbone.tower(pixels), undefended, texts


def test_fp32_equals_the_source_library(case):
    name, pictures, source = case
    classifier, tower, undefended, texts = ours(name, pictures, "fp32")
    close = partial(torch.testing.assert_close, atol=1e-4, rtol=0)
    close(tower, source.images)
    close(undefended, F.normalize(source.images, dim=-1))
    close(texts, source.texts)
    results = classifier.classify_many(pictures, LABELS, defense="none", pixel_check=False)
    for result, logits in zip(results, source.logits, strict=True):
        predictions = sorted(result.predictions, key=lambda each: LABELS.index(each.label))
        close(torch.tensor([each.score for each in predictions]), logits.softmax(-1))
        if classifier.model.tower.pool:
            close(torch.tensor([each.match for each in predictions]).log(), F.logsigmoid(logits), atol=1e-3)


def test_bf16_points_where_the_source_library_does(case):
    name, pictures, source = case
    _, tower, undefended, texts = ours(name, pictures, "bf16")
    assert F.cosine_similarity(tower, source.images).min() >= 0.999
    assert F.cosine_similarity(undefended, source.images).min() >= 0.999
    assert F.cosine_similarity(texts, source.texts).min() >= 0.999


def test_siglip_2_keeps_punctuation_and_has_a_shipped_circuit(goose_cat, tmp_path):
    name = "google/siglip2-base-patch16-224"
    classifier = Classifier(name, settings=Settings(data_dir=tmp_path))
    answer = classifier.classify(goose_cat, ["cat", "goose", "3.5 kg", "35 kg"])

    assert list(classifier.model.text.tokenize("3.5 KG, C++")) == AutoTokenizer.from_pretrained(name).encode(
        "3.5 kg, c++"
    )
    assert (answer.label, answer.defense, bool(answer.text.hidden)) == ("cat", "selective", True)
    assert not (tmp_path / "circuits").exists()  # nothing was mined
