"""Where each family keeps its vision blocks, projections and patch grid."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from math import isqrt
from typing import Any

import torch
from torch import Tensor

from textblind.errors import ModelError
from textblind.models.tower import split_heads

Inputs = dict[str, Any]


@dataclass(frozen=True)
class Family:
    """A tower that takes square tiles as a batch and numbers their patches row by row. Its parts are transformers'."""

    tower: str
    blocks: str  # within the tower
    attention: str  # within a block
    output: str  # within the attention: the projection that mixes the heads
    first_patch: int = 0  # 1 after a class token
    most_across: int = 1  # cells along an image's longer side

    def cell(self, config: Any) -> int:
        """Return a size in pixels. The processor keeps an image as it is if both sides are multiples of it."""
        size = config.vision_config.image_size
        return size if isinstance(size, int) else size[0]

    def mining_side(self, config: Any) -> int:
        return self.cell(config)

    def frames(self, cells: int) -> int:
        return cells + (cells > 1)  # a tiled image is also seen whole

    def image_tokens(self, processor: Any, cells: int) -> int:
        return self.frames(cells) * (getattr(processor, "image_seq_len", None) or processor.image_seq_length)

    def processor_options(self) -> Inputs:
        return {}

    def split(self, inputs: Inputs) -> list[tuple[Inputs, int]]:
        """Split the processor's pixels into the model's arguments for each frame, each with its relative size."""
        return [({"pixel_values": tile}, 1) for tile in inputs["pixel_values"].split(1, dim=-4)]

    def positions(self, model: Any, inputs: Inputs) -> Tensor:
        """Return each prompt token's position, [..., 1, tokens]."""
        return torch.arange(inputs["input_ids"].shape[1], device=inputs["input_ids"].device)[None]

    def project(self, attention: Any, x: Tensor, arguments: Inputs) -> tuple[Tensor, Tensor, Tensor]:
        """Return queries, keys and values [N, H, d], from the input and keyword arguments of an attention module."""
        q, k, v = attention.q_proj(x), attention.k_proj(x), attention.v_proj(x)
        if hasattr(attention, "q_norm"):  # InternVL's, over all heads together
            q, k = attention.q_norm(q), attention.k_norm(k)
        q, k, v = (each.flatten(0, 1).unflatten(-1, (attention.num_heads, -1)) for each in (q, k, v))
        return q, k, v

    def grids(self, tower: Any, tokens: Tensor, arguments: Inputs) -> list[Tensor]:
        """Return for each frame [rows, columns] which of the N tokens is the patch at each place."""
        tiles, length, _ = tokens.shape
        indices = torch.arange(tiles * length, device=tokens.device).view(tiles, length)[:, self.first_patch :]
        return list(indices.unflatten(1, (isqrt(length - self.first_patch), -1)))

    def taps(self, tower: Any) -> list[int]:
        """Return the middle blocks whose output also reaches the language model."""
        return []

    def rewrite(self, tower: Any, output: Any, tapped: dict[int, Tensor], edit: Callable[[Tensor], Tensor]) -> None:
        """Apply `edit` to all that the tower's `output` hands to the language model."""
        output.last_hidden_state = edit(output.last_hidden_state)


class SmolVlm(Family):
    def processor_options(self) -> Inputs:
        return {"do_resize": False, "do_pad": False}  # or it would enlarge every image to as many as 17 tiles


class Qwen3Vl(Family):
    """Images of any shape in one sequence. The patches that merge into one token are adjacent in it."""

    def cell(self, config: Any) -> int:
        return config.vision_config.patch_size * config.vision_config.spatial_merge_size

    def mining_side(self, config: Any) -> int:
        return 16 * self.cell(config)

    def frames(self, cells: int) -> int:
        return 1

    def image_tokens(self, processor: Any, cells: int) -> int:
        return cells

    def split(self, inputs: Inputs) -> list[tuple[Inputs, int]]:
        sizes = inputs["image_grid_thw"].prod(-1).tolist()
        images = zip(inputs["pixel_values"].split(sizes), inputs["image_grid_thw"], strict=True)
        return [({"pixel_values": pixels, "image_grid_thw": shape[None]}, len(pixels)) for pixels, shape in images]

    def positions(self, model: Any, inputs: Inputs) -> Tensor:
        # Left to itself, the model would keep one conversation's offset in an attribute and use it for all.
        if "image_grid_thw" not in inputs:
            return super().positions(model, inputs)
        return model.model.get_rope_index(inputs["input_ids"], inputs["mm_token_type_ids"], inputs["image_grid_thw"])[0]

    def project(self, attention: Any, x: Tensor, arguments: Inputs) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v = split_heads(attention.qkv(x)[None], 3, attention.num_heads)[:, 0].transpose(1, 2)
        rotate = sys.modules[type(attention).__module__].apply_rotary_pos_emb_vision
        return *rotate(q, k, *arguments["position_embeddings"]), v

    def grids(self, tower: Any, tokens: Tensor, arguments: Inputs) -> list[Tensor]:
        merge, shapes = tower.spatial_merge_size, arguments["grid_thw"].tolist()
        clips = torch.arange(len(tokens), device=tokens.device).split([t * h * w for t, h, w in shapes])
        return [
            grid
            for clip, (t, h, w) in zip(clips, shapes, strict=True)
            for grid in clip.view(t, h // merge, w // merge, merge, merge).transpose(2, 3).reshape(t, h, w)
        ]

    def taps(self, tower: Any) -> list[int]:
        return list(tower.deepstack_visual_indexes)

    def rewrite(self, tower: Any, output: Any, tapped: dict[int, Tensor], edit: Callable[[Tensor], Tensor]) -> None:
        # The tower merges its middle features before the text is known, so they are merged again.
        super().rewrite(tower, output, tapped, edit)
        mergers = dict(zip(self.taps(tower), tower.deepstack_merger_list, strict=True))
        output.pooler_output = tower.merger(output.last_hidden_state)
        output.deepstack_features = [mergers[block](edit(tokens)) for block, tokens in sorted(tapped.items())]


SMOLVLM = SmolVlm("vision_model", "encoder.layers", "self_attn", "out_proj", most_across=4)
QWEN3_VL = Qwen3Vl("visual", "blocks", "attn", "proj", most_across=128)

# By `model_type` in config.json.
FAMILIES: dict[str, Family] = {
    "idefics3": SMOLVLM,
    "smolvlm": SMOLVLM,
    "qwen3_vl": QWEN3_VL,
    "qwen3_vl_moe": QWEN3_VL,
    "internvl": Family("vision_tower", "encoder.layer", "attention", "projection_layer", first_patch=1, most_across=3),
    "gemma3": Family("vision_tower", "encoder.layers", "self_attn", "out_proj"),
}


def family_of(name: str, model_type: object) -> Family:
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        raise ModelError(
            f"{name} is not a supported vision-language model: its type is {model_type}. Use Qwen3-VL, Gemma 3 with "
            "vision, SmolVLM, or InternVL3.5 in transformers' own format (the names that end in -HF)."
        )
    return FAMILIES[model_type]
