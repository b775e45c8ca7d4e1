"""open_clip's checkpoints: its own ViTs, and the SigLIP models that it builds with timm."""

import re
from pathlib import Path
from typing import Any

import open_clip
from cachetools import LRUCache
from open_clip.transformer import QuickGELU, ResidualAttentionBlock, VisionTransformer
from PIL import Image
from timm.layers import GELUTanh
from timm.models import vision_transformer as timm_vit
from torch import nn

from textblind.errors import ModelError
from textblind.models.dense import Activation, Dense
from textblind.models.loading.checkpoint import Checkpoint, dense, mlp, norm, require, scalar
from textblind.models.preprocess import Preprocess
from textblind.models.text import TextEncoder
from textblind.models.tower import Block, Pool, Stem, Tower

TOKENIZER_CACHE_WORDS = 10_000


def load(name: str, architecture: str, tag: str | None = None) -> Checkpoint:
    """Load a checkpoint. `architecture` is a built-in name, `hf-hub:ID` or `local-dir:PATH`."""
    config = open_clip.get_model_config(architecture)
    if config is None:
        raise ModelError(f"open_clip has no architecture {architecture!r}. `open_clip.list_models()` names them.")
    _check_config(name, config)  # before gigabytes are downloaded
    if tag is not None and not open_clip.is_pretrained_cfg(architecture, tag) and not Path(tag).is_file():
        tags = ", ".join(open_clip.list_pretrained_tags_by_model(architecture))
        fault = f"has no weights tagged {tag!r}" if tag else f"needs weights: name it as {architecture}:TAG"
        raise ModelError(f"{architecture} {fault}. Its tags are: {tags}.")
    # open_clip only warns when OpenAI's weights meet a config without the QuickGELU that they were trained with.
    quick_gelu = bool(tag and open_clip.get_pretrained_cfg(architecture, tag).get("quick_gelu"))
    model = open_clip.create_model(architecture, tag, force_quick_gelu=quick_gelu, require_pretrained=True)
    return adapt(name, model.eval(), open_clip.get_tokenizer(architecture))


def is_architecture(name: str) -> bool:
    return name in open_clip.list_models()


def adapt(name: str, model: Any, tokenizer: Any) -> Checkpoint:
    """Convert an open_clip model to a `Checkpoint`. This removes the image tower from `model`."""
    image_tower, preprocess = tower(name, model.visual), _preprocess(name, model.visual.preprocess_cfg)
    del model.visual
    text = _text_encoder(model, tokenizer)
    return Checkpoint(image_tower, preprocess, text, model.logit_scale.exp().item(), scalar(model.logit_bias))


def _check_config(name: str, config: dict[str, Any]) -> None:
    vision, text = config.get("vision_cfg", {}), config.get("text_cfg", {})
    timm_name = vision.get("timm_model_name")
    by_class_token = vision.get("pool_type", "tok") == "tok" and not vision.get("attentional_pool")
    require(
        name,
        {
            "it is not a contrastive image and text model": vision and text and "multimodal_cfg" not in config,
            "its image tower is a ResNet": not isinstance(vision.get("layers"), list),
            f"its image tower is {timm_name}": not timm_name or re.match("vit_.*siglip", timm_name),
            "it does not pool by its class token": timm_name or by_class_token,
            "its tokenizer needs special handling": not (text.get("tokenizer_mode") or text.get("tokenizer_type")),
        },
    )


def tower(name: str, visual: Any) -> Tower:
    return _own_tower(name, visual) if isinstance(visual, VisionTransformer) else _timm_tower(name, visual)


def _own_tower(name: str, visual: Any) -> Tower:
    layers = visual.transformer.resblocks
    require(
        name,
        {
            "its blocks are customised": type(layers[0]) is ResidualAttentionBlock and _absent(layers[0].ls_1),
            "its patches are not square": len(set(visual.patch_size)) == 1,
        },
    )
    blocks = [
        Block(
            layer.attn.num_heads,
            norm(layer.ln_1),
            Dense(layer.attn.in_proj_weight, layer.attn.in_proj_bias),
            dense(layer.attn.out_proj),
            mlp(layer.ln_2, layer.mlp.c_fc, layer.mlp.c_proj, _activation(name, layer.mlp.gelu)),
        )
        for layer in layers
    ]
    stem = Stem(visual.conv1.weight, None, visual.positional_embedding, visual.class_embedding, norm(visual.ln_pre))
    return Tower(stem, blocks, None, nn.Sequential(norm(visual.ln_post), Dense(visual.proj.T)))


def _timm_tower(name: str, visual: Any) -> Tower:
    trunk = visual.trunk
    require(name, {f"its image tower is {type(trunk).__name__}": type(trunk) is timm_vit.VisionTransformer})
    first, pool = trunk.blocks[0], trunk.attn_pool
    require(
        name,
        {
            "it does not pool by attention over patches alone": pool is not None and not trunk.num_prefix_tokens,
            "its blocks are customised": type(first) is timm_vit.Block and _absent(first.ls1, first.attn.q_norm),
            "it has layers after pooling": not len(visual.head) and _absent(trunk.fc_norm, trunk.head),
        },
    )

    def feed_forward(before: nn.Module, layers: Any) -> nn.Sequential:
        return mlp(before, layers.fc1, layers.fc2, _activation(name, layers.act))

    blocks = [
        Block(b.attn.num_heads, norm(b.norm1), dense(b.attn.qkv), dense(b.attn.proj), feed_forward(b.norm2, b.mlp))
        for b in trunk.blocks
    ]
    conv = trunk.patch_embed.proj
    stem = Stem(conv.weight, conv.bias, trunk.pos_embed[0], None, norm(trunk.norm_pre))
    projections = dense(pool.q), dense(pool.kv), dense(pool.proj)
    readout = Pool(pool.num_heads, norm(trunk.norm), pool.latent, *projections, feed_forward(pool.norm, pool.mlp))
    return Tower(stem, blocks, readout, nn.Identity())


def _absent(*modules: object) -> bool:
    return all(isinstance(module, nn.Identity) for module in modules)


def _activation(name: str, module: nn.Module) -> Activation:
    if isinstance(module, QuickGELU):
        return "quick_gelu"
    require(name, {f"its activation is {type(module).__name__}": isinstance(module, nn.GELU | GELUTanh)})
    return "gelu" if getattr(module, "approximate", "tanh") == "none" else "gelu_tanh"


def _preprocess(name: str, config: dict[str, Any]) -> Preprocess:
    height, width = (config["size"],) * 2 if isinstance(config["size"], int) else config["size"]
    mode = config["resize_mode"]
    require(name, {"its input is not square": height == width, "it pads its images": mode != "longest"})
    resample = Image.Resampling.BILINEAR if config["interpolation"] == "bilinear" else Image.Resampling.BICUBIC
    mean, std = tuple(config["mean"]), tuple(config["std"])
    return Preprocess(width, mean, std, resample, None if mode == "squash" else width, "open_clip")


def _text_encoder(model: Any, tokenizer: Any) -> TextEncoder:
    if isinstance(tokenizer, open_clip.SimpleTokenizer):
        tokenizer.cache = LRUCache(TOKENIZER_CACHE_WORDS)  # its own dict keeps every word that it has ever seen
    return TextEncoder(
        model,
        model.encode_text,
        lambda prompt: tokenizer.encode(prompt, add_special_tokens=True),
        tokenizer.context_length,
        tokenizer.pad_token_id or 0,
    )
