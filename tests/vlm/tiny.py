"""Small random checkpoints of each family, made of transformers' own classes. Their answers mean nothing."""

import numpy as np
import torch
import transformers as hf
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from textblind.defense.circuit import Circuit, Figures, Head, Probe, SelfCheck, TextDirection

FAMILIES = ["idefics3", "smolvlm", "qwen3_vl", "qwen3_vl_moe", "internvl", "gemma3"]
WIDTH, HEADS, DEPTH, PATCH, TILE = 32, 4, 5, 8, 64
CIRCUIT_HEADS = [(3, 1), (4, 0), (4, 3)]

VISION = {"hidden_size": WIDTH, "intermediate_size": 48, "patch_size": PATCH, "initializer_range": 0.15}
TILED = VISION | {"num_hidden_layers": DEPTH, "num_attention_heads": HEADS, "image_size": TILE}
TEXT = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "max_position_embeddings": 8192,
    "initializer_range": 0.15,
    "pad_token_id": 0,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {% for part in m.content %}"
    "{{ part.text if part.type == 'text' else 'IMAGE' }}{% endfor %}\n{% endfor %}assistant:"
)


def save(family, folder):
    torch.manual_seed(0)
    config, processor = globals()[f"_{family.removesuffix('_moe')}"](family)
    model = hf.AutoModelForImageTextToText.from_config(config)
    if family == "gemma3":  # it starts at zero
        torch.nn.init.normal_(model.model.multi_modal_projector.mm_input_projection_weight, std=0.15)
    model.bfloat16().save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def _tokenizer(*unnamed, **named):
    """One token a byte."""
    alphabet = ["<end>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    core = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>", extra_special_tokens=named)
    tokenizer.add_tokens(list(unnamed), special_tokens=True)
    return tokenizer


def _idefics3(family):
    processor = hf.Idefics3Processor(
        hf.Idefics3ImageProcessor(size={"longest_edge": 4 * TILE}, max_image_size={"longest_edge": TILE}),
        _tokenizer("<global-img>"),
        image_seq_len=16,
        chat_template=TEMPLATE.replace("IMAGE", "<image>"),
    )
    config = hf.AutoConfig.for_model(
        family,
        vision_config=TILED,
        text_config=TEXT | {"model_type": "llama", "vocab_size": len(processor.tokenizer)},
        scale_factor=2,
        pad_token_id=0,
        image_token_id=processor.image_token_id,
    )
    return config, processor


_smolvlm = _idefics3


def _qwen3_vl(family):
    tokenizer = _tokenizer("<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>")
    processor = hf.Qwen3VLProcessor(
        hf.Qwen2VLImageProcessor(patch_size=PATCH, size={"shortest_edge": 256, "longest_edge": 2**24}),
        tokenizer,
        hf.Qwen3VLVideoProcessor(),
        chat_template=TEMPLATE.replace("IMAGE", "<|vision_start|><|image_pad|><|vision_end|>"),
    )
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [4, 2, 2], "mrope_interleaved": True}
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16} if "moe" in family else {}
    tower = {"depth": DEPTH, "num_heads": HEADS, "out_hidden_size": 32, "num_position_embeddings": 64}
    config = hf.AutoConfig.for_model(
        family,
        vision_config=VISION | tower | {"deepstack_visual_indexes": [0, 3]},
        text_config=TEXT | experts | {"vocab_size": len(tokenizer), "rope_parameters": rope},
        **{
            f"{name}_token_id": getattr(processor, f"{name}_token_id")
            for name in ("image", "video", "vision_start", "vision_end")
        },
    )
    return config, processor


def _internvl(family):
    tokenizer = _tokenizer(
        start_image_token="<img>", end_image_token="</img>", context_image_token="<IMG_CONTEXT>", video_token="<video>"
    )
    processor = hf.InternVLProcessor(
        hf.GotOcr2ImageProcessor(size={"height": TILE, "width": TILE}),
        tokenizer,
        hf.InternVLVideoProcessor(),
        image_seq_length=16,
        chat_template=TEMPLATE.replace("IMAGE", "<IMG_CONTEXT>"),
    )
    config = hf.InternVLConfig(
        vision_config=TILED | {"use_qk_norm": True, "attention_bias": True, "layer_scale_init_value": 1.0},
        text_config=TEXT | {"model_type": "qwen3", "vocab_size": len(tokenizer)},
        image_token_id=processor.image_token_id,
        image_seq_length=16,
    )
    return config, processor


def _gemma3(family):
    tokenizer = _tokenizer(boi_token="<start_of_image>", eoi_token="<end_of_image>", image_token="<image_soft_token>")
    processor = hf.Gemma3Processor(
        hf.Gemma3ImageProcessor(size={"height": TILE, "width": TILE}),
        tokenizer,
        chat_template=TEMPLATE.replace("IMAGE", "<start_of_image>"),
        image_seq_length=16,
    )
    attention = {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
    config = hf.Gemma3Config(
        vision_config=TILED | {"vision_use_head": False},
        text_config=TEXT | attention | {"vocab_size": len(tokenizer), "query_pre_attn_scalar": 16},
        mm_tokens_per_image=16,
        boi_token_index=tokenizer.boi_token_id,
        eoi_token_index=tokenizer.eoi_token_id,
        image_token_index=tokenizer.image_token_id,
    )
    return config, processor


def noise(width, height, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8))


def circuit(vlm, probe=None, margin=0):
    """By default with a random text direction, which finds text in any noise."""
    weights = torch.randn(WIDTH, generator=torch.Generator().manual_seed(0)) / WIDTH**0.5
    figures = Figures(recovery=1, word_wins=0, clean_change=0)
    return Circuit(
        model=vlm.name,
        fingerprint=vlm.fingerprint,
        default_defense="redirect",
        self_check=SelfCheck(images=1, defenses={"none": figures, "redirect": figures}),
        parameters={},
        head_scores={},
        heads=[Head(layer=layer, head=head) for layer, head in CIRCUIT_HEADS],
        gated=False,
        text_direction=TextDirection(
            probes=[probe or Probe(layer=1, weights=weights.tolist(), bias=0.5)],
            trigger=0.5,
            threshold=0.5,
            margin=margin,
        ),
    )
