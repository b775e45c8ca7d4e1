"""Small random checkpoints, saved as their libraries save real ones, and a made-up circuit to go with any."""

import json

import open_clip
import torch
from safetensors.torch import save_file
from transformers import (
    AutoImageProcessor,
    AutoTokenizer,
    CLIPConfig,
    CLIPImageProcessor,
    CLIPModel,
    CLIPTokenizer,
    SiglipConfig,
    SiglipModel,
)

from textblind import Settings
from textblind.defense.circuit import AddedDirection, Circuit, Figures, Head, Probe, SelfCheck, TextDirection

DEFAULT_MODEL = Settings.model_fields["model"].default
SMALL = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}


def small_siglip(folder, seed=0):
    """With the real SigLIP tokenizer, so that labels are treated as the default model treats them."""
    torch.manual_seed(seed)
    vision = SMALL | {"image_size": 64, "patch_size": 16}
    text = SMALL | {"num_hidden_layers": 1, "bos_token_id": None, "eos_token_id": 1}
    model = SiglipModel(SiglipConfig(vision_config=vision, text_config=text))
    model.logit_scale.data.fill_(3.0)
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(DEFAULT_MODEL).save_pretrained(folder)
    AutoImageProcessor.from_pretrained(DEFAULT_MODEL, size={"height": 64, "width": 64}).save_pretrained(folder)
    return folder


def transformers_siglip(folder):
    SiglipModel.from_pretrained(small_siglip(folder)).apply(_unsettle).save_pretrained(folder)
    return folder


def transformers_clip(folder, side=64, patch=16, shortest=64):
    """With a tokenizer that spells words letter by letter."""
    torch.manual_seed(0)
    letters = [chr(code) + end for code in range(33, 127) for end in ("", "</w>")]
    vocabulary = {token: index for index, token in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    start, end = len(letters), len(letters) + 1
    text = SMALL | {"vocab_size": len(vocabulary), "bos_token_id": start, "eos_token_id": end}
    vision = SMALL | {"image_size": side, "patch_size": patch}
    model = CLIPModel(CLIPConfig(vision_config=vision, text_config=text, projection_dim=24))
    model.apply(_unsettle).save_pretrained(folder)
    CLIPTokenizer(vocab=vocabulary, merges=[]).save_pretrained(folder)
    CLIPImageProcessor(size={"shortest_edge": shortest}, crop_size=side).save_pretrained(folder)
    return folder


def open_clip_config(**vision):
    return {
        "embed_dim": 32,
        "vision_cfg": {"image_size": 64, "patch_size": 16, "layers": 2, "width": 32, "head_width": 8} | vision,
        "text_cfg": {"context_length": 24, "width": 32, "heads": 4, "layers": 1},
    }


def open_clip_vit(folder, quick_gelu=False, preprocess=None, **vision):
    torch.manual_seed(0)
    config = open_clip_config(**vision) | {"quick_gelu": quick_gelu}
    return save_open_clip(folder, open_clip.CLIP(**config).apply(_unsettle), config, **preprocess or {})


def open_clip_siglip(folder):
    """open_clip's own SigLIP config, scaled down."""
    torch.manual_seed(0)
    config = open_clip.get_model_config("ViT-B-16-SigLIP") | {"embed_dim": 32}
    trunk = {"img_size": 64, "depth": 2, "embed_dim": 32, "num_heads": 4}
    config["vision_cfg"] |= {"image_size": 64, "timm_model_kwargs": trunk}
    config["text_cfg"] |= {"width": 32, "heads": 4, "layers": 1}
    model = open_clip.CustomTextCLIP(**{key: value for key, value in config.items() if key != "custom_text"})
    save_open_clip(folder, model.apply(_unsettle), config, mean=[0.5] * 3, std=[0.5] * 3, resize_mode="squash")
    AutoTokenizer.from_pretrained(DEFAULT_MODEL).save_pretrained(folder)
    return folder


def save_open_clip(folder, model, config, **preprocess):
    describe_open_clip(folder, config, **preprocess)
    weights = {name: tensor.contiguous() for name, tensor in model.state_dict().items()}
    save_file(weights, folder / "open_clip_model.safetensors")
    return folder


def describe_open_clip(folder, config, **preprocess):
    folder.mkdir(exist_ok=True)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config, "preprocess_cfg": preprocess}))
    return folder


def made_up_circuit(backbone, heads=((1, 0),), alpha=1.0):
    """It passes its self-check, and takes some of any image's patches for text."""
    generator, width = torch.Generator().manual_seed(0), backbone.tower.width

    def noise(size):
        return torch.randn(size, generator=generator).tolist()

    fooled, cured = (Figures(recovery=1 - wins, word_wins=wins, clean_change=0) for wins in (0.5, 0))
    defenses = {"none": fooled, "reweight": cured, "ablate": cured, "redirect": cured}
    probes = [Probe(layer=layer, weights=noise(width), bias=0.5) for layer in (0, 1)]
    return Circuit(
        model=backbone.name,
        fingerprint=backbone.fingerprint,
        default_defense="redirect",
        self_check=SelfCheck(images=8, defenses=defenses),
        parameters={"seed": 0},
        alpha=alpha,
        head_scores={1: noise(backbone.tower.heads)},
        heads=[Head(layer=layer, head=head, mean=noise(width // backbone.tower.heads)) for layer, head in heads],
        text_direction=TextDirection(probes=probes, trigger=0.7, threshold=0.3),
        gated=False,
        residue=None,
        least_agreement=0.9,
    )


def with_selective(circuit, added=0.5, plausibility=None):
    """A circuit of format 2 whose added scores are random around `added`."""
    width = len(circuit.text_direction.probes[0].weights)
    weights = torch.randn(width, generator=torch.Generator().manual_seed(1)) / width**0.5
    direction = AddedDirection(
        probes=[Probe(layer=1, weights=weights.tolist(), bias=added)], trigger=0.3, threshold=0.3
    )
    defenses = circuit.self_check.defenses | {"selective": circuit.self_check.defenses["redirect"]}
    changes = {"format": 2, "default_defense": "selective", "added_direction": direction, "plausibility": plausibility}
    return circuit.model_copy(update=changes | {"self_check": SelfCheck(images=8, defenses=defenses)})


@torch.no_grad()
def _unsettle(module):
    """Fresh models have zero biases, unit gains and faint attention, which would hide a misplaced weight."""
    for name, parameter in module.named_parameters(recurse=False):
        if isinstance(module, torch.nn.Linear) and name == "weight":
            parameter.normal_(std=module.in_features**-0.5)
        else:
            parameter.add_(0.1 * torch.randn_like(parameter))
