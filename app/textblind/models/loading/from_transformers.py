"""transformers' CLIP and SigLIP checkpoints."""

import logging
import string
from typing import Any

import torch
from PIL import Image
from torch import nn
from transformers import AutoConfig, AutoImageProcessor, AutoModel, AutoTokenizer
from transformers.utils.logging import set_tqdm_hook

from textblind.errors import ModelError
from textblind.models.dense import Activation, Dense
from textblind.models.loading.checkpoint import Checkpoint, dense, mlp, norm, require, scalar
from textblind.models.preprocess import Preprocess
from textblind.models.text import TextEncoder
from textblind.models.tower import Block, Pool, Stem, Tower

ACTIVATIONS: dict[str, Activation] = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "quick_gelu": "quick_gelu",
}
# SigLIP's training text had spaces for underscores and no other punctuation; its tokenizer just drops underscores.
SIGLIP_CANONICAL = str.maketrans({**dict.fromkeys(string.punctuation), "_": " "})

# transformers warns about SigLIP's own config, for token ids that the model never uses.
logging.getLogger("transformers.configuration_utils").addFilter(lambda record: "_token_id must" not in str(record.msg))


def load(name: str) -> Checkpoint:
    config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    require(name, {f"its architecture is {config.model_type}": config.model_type in ("clip", "siglip")})
    vision = config.vision_config
    require(
        name,
        {
            f"its activation is {vision.hidden_act}": vision.hidden_act in ACTIVATIONS,
            "it has no pooling head": getattr(vision, "vision_use_head", True),
        },
    )
    # A mapping of the file for each tower: the first's pages are released before the second's are read.
    image_tower = tower(load_complete(AutoModel, name, torch.float32))
    model = load_complete(AutoModel, name, torch.float32)
    return Checkpoint(
        image_tower,
        _preprocess(name, AutoImageProcessor.from_pretrained(name), vision.image_size),
        _text_encoder(model, AutoTokenizer.from_pretrained(name)),
        model.logit_scale.exp().item(),
        scalar(getattr(model, "logit_bias", None)),
    )


def load_complete(kind: Any, name: str, dtype: torch.dtype) -> Any:
    """Load a transformers model. Raises `ModelError` if the checkpoint lacks any of its weights."""
    # Reading mapped weights takes no time. Downloads, which do, keep their bars.
    previous = set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
    try:
        model, report = kind.from_pretrained(name, dtype=dtype, output_loading_info=True)
    finally:
        set_tqdm_hook(previous)
    if missing := sorted(report["missing_keys"]):  # transformers would fill them with noise
        raise ModelError(f"{name} lacks {len(missing)} weights, such as {missing[0]}. Save or download it again.")
    return model


def tower(model: Any) -> Tower:
    vision, activation = model.vision_model, ACTIVATIONS[model.config.vision_config.hidden_act]
    blocks = [_block(layer, activation) for layer in vision.encoder.layers]
    conv, positions = vision.embeddings.patch_embedding, vision.embeddings.position_embedding.weight
    if model.config.model_type == "clip":
        stem = Stem(conv.weight, conv.bias, positions, vision.embeddings.class_embedding, norm(vision.pre_layrnorm))
        return Tower(stem, blocks, None, nn.Sequential(norm(vision.post_layernorm), dense(model.visual_projection)))
    stem = Stem(conv.weight, conv.bias, positions, None, nn.Identity())
    return Tower(stem, blocks, _pool(vision, activation), nn.Identity())


def _block(layer: Any, activation: Activation) -> Block:
    attention = layer.self_attn
    parts = attention.q_proj, attention.k_proj, attention.v_proj
    return Block(
        attention.num_heads,
        norm(layer.layer_norm1),
        Dense(torch.cat([part.weight for part in parts]), torch.cat([part.bias for part in parts])),
        dense(attention.out_proj),
        mlp(layer.layer_norm2, layer.mlp.fc1, layer.mlp.fc2, activation),
    )


def _pool(vision: Any, activation: Activation) -> Pool:
    head, attention = vision.head, vision.head.attention
    weight, bias, width = attention.in_proj_weight, attention.in_proj_bias, attention.embed_dim
    return Pool(
        attention.num_heads,
        norm(vision.post_layernorm),
        head.probe,
        Dense(weight[:width], bias[:width]),
        Dense(weight[width:], bias[width:]),
        dense(attention.out_proj),
        mlp(head.layernorm, head.mlp.fc1, head.mlp.fc2, activation),
    )


def _preprocess(name: str, processor: Any, side: int) -> Preprocess:
    size, crop = processor.size, processor.crop_size if processor.do_center_crop else None
    squashes = size.get("height") == size.get("width") == side and (not crop or crop.get("height") == side)
    crops = crop and crop.get("height") == crop.get("width") == side <= (size.get("shortest_edge") or 0)
    require(
        name,
        {
            "its processor neither squashes nor centre-crops to a square": processor.do_resize and (squashes or crops),
            "its processor does not scale by 1/255": processor.do_rescale
            and round(1 / processor.rescale_factor) == 255,
        },
    )
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else ([0] * 3, [1] * 3)
    resample, shortest = Image.Resampling(processor.resample), None if squashes else size.get("shortest_edge")
    return Preprocess(side, tuple(mean), tuple(std), resample, shortest, "transformers")


def _text_encoder(model: Any, tokenizer: Any) -> TextEncoder:
    text, projection = model.text_model, getattr(model, "text_projection", nn.Identity())
    is_siglip = model.config.model_type == "siglip"
    # SigLIP 2 has the same `model_type`, but Gemma's tokenizer, and it reads punctuation: "3.5 kg" is not "35 kg".
    drops_punctuation = type(tokenizer).__name__.startswith("SiglipTokenizer")

    def tokenize(prompt: str) -> list[int]:
        if drops_punctuation:
            prompt = prompt.translate(SIGLIP_CANONICAL)
        if is_siglip:
            prompt = " ".join(prompt.lower().split())
        return tokenizer.encode(prompt, verbose=False)

    return TextEncoder(
        nn.ModuleList([text, projection]),
        lambda tokens: projection(text(input_ids=tokens).pooler_output),
        tokenize,
        text.config.max_position_embeddings,
        tokenizer.pad_token_id,
        needs_full_context=is_siglip,
    )
