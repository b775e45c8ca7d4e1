"""Linear layers in 8 bits, which a CPU multiplies about twice as fast as its quickest floats.

Each token gets its own scale, so an image's result does not depend on its batch.
"""

import re
from collections.abc import Mapping
from functools import cache
from math import gcd
from typing import Literal

import torch
from scipy.linalg import hadamard
from torch import Tensor, nn

from textblind.models.dense import ACTIVATIONS, FUSED_GELUS, Activation, Dense
from textblind.models.runtime.torch_internals import int8_linear, pack_int8
from textblind.models.tower import Block, Tower

MIXED_CHANNELS = 32
LOWEST_GELU = -0.171  # of any of its forms
# A least-squares fit of (Φ(x) - 1/2) / x in powers of x², the highest first, with Φ held to 1 at the reach.
GELU_REACH = 3.75
GELU_COEFFICIENTS = 3.4775209e-8, -2.1600269e-6, 5.8158032e-5, -9.0440563e-4, 9.1726765e-3, -6.537624e-2, 0.39840983

Layers = dict[str, nn.Module]  # by their names within a model


@cache
def int8_kernel() -> Literal["exact", "paired"] | None:
    """Return how this CPU multiplies bytes, or None if it cannot.

    Without VNNI, x86 adds each pair of neighbouring products in 16 bits. A pair of weights may then sum to only 128.
    """

    def is_exact(*pattern: int) -> bool:
        weight = torch.tensor(pattern, dtype=torch.int8).repeat(64, 64 // len(pattern))
        product = int8_linear(torch.full((64, 64), 255).byte(), 0, pack_int8(weight, 64), torch.ones(64), torch.float32)
        return bool((product == 255 * weight.sum(1)).all())

    try:
        return "exact" if is_exact(127) else "paired" if is_exact(127, 1, 127, 1, 1, 127, 127, 1) else None
    except AttributeError, RuntimeError:  # PyTorch was built without oneDNN, or that lacks this CPU
        return None


class Int8Dense(Dense):
    """A linear layer with 8-bit weights, whose inputs are rounded to as many levels above zero as below."""

    def __init__(self, source: Dense, rows: int) -> None:
        super().__init__(source.weight, source.bias, source.activation)
        weight = self._prepared_weight()
        largest = weight.abs().amax(1)
        if int8_kernel() == "paired":
            largest = largest.maximum((weight[:, :-1:2] + weight[:, 1::2]).abs_().amax(1))
        # Plain attributes, not buffers: they keep their types when the tower is cast.
        self.steps = largest.clamp(min=1e-12) / 127
        levels = (weight / self.steps[:, None]).round_()
        self.sums, self.levels, self.packed = levels.sum(1) * self.steps, pack_int8(levels.to(torch.int8), rows), True
        self.int8_original_dtype = self.weight.dtype  # open_clip asks a quantised layer for this
        del self.weight

    def forward(self, x: Tensor) -> Tensor:
        return _activated(self._linear(x), self.activation)

    def _prepared_weight(self) -> Tensor:
        return self.weight

    def _linear(self, x: Tensor) -> Tensor:
        # A level is spare on each side: the step is rounded to bf16, and a byte that overflows wraps round.
        step = (x.abs().amax(-1, keepdim=True).float() / 126 + 1e-12).to(x.dtype)
        product = int8_linear(_bytes(x, step, 128), 128, self.levels, self.steps, x.dtype)
        return torch.addcmul(self.bias, product, step)


class RotatedInt8Dense(Int8Dense):
    """For inputs in which a few channels are far larger than the rest, and would set the step for all.

    Inputs and weights are rotated alike, which spreads those channels and keeps the product (QuaRot, Ashkboos et al.).
    """

    rotation: Tensor

    def _prepared_weight(self) -> Tensor:
        size = gcd(MIXED_CHANNELS, self.weight.shape[1])
        signs = torch.randint(2, (size, 1), generator=torch.Generator().manual_seed(0)) * 2.0 - 1
        self.register_buffer("rotation", signs * torch.from_numpy(hadamard(size)))  # 1 and -1: exact in bf16
        return _rotated(self.weight, self.rotation / size)

    def _linear(self, x: Tensor) -> Tensor:
        return super()._linear(_rotated(x, self.rotation))


class GeluInt8Dense(Int8Dense):
    """A GELU and the linear layer after it. A GELU is never far below zero, so nearly all levels can lie above."""

    def __init__(self, gelu: Activation, source: Dense, rows: int) -> None:
        super().__init__(source, rows)
        self.gelu = gelu

    def _linear(self, x: Tensor) -> Tensor:
        # A GELU is at most its input, so the step is known before it, and one pass does the rest.
        step = ((x.amax(-1, keepdim=True).float().clamp(min=1) - LOWEST_GELU) / 252).to(x.dtype)
        zero = (-LOWEST_GELU / step.float()).ceil()  # a whole level, since most inputs are near 0 and must not all err
        product = int8_linear(_bytes(_activated(x, self.gelu), step, zero), 0, self.levels, self.steps, x.dtype)
        return torch.addcmul(self.bias, (product - zero * self.sums).to(x.dtype), step)


def image_layers(tower: Tower, rows: int) -> Layers:
    """Return the 8-bit forms of the linear layers in an fp32 tower's blocks, for about `rows` tokens at once."""
    layers: Layers = {}
    for name, block in tower.named_modules():
        if isinstance(block, Block):
            up, down = (layer for layer in block.mlp if isinstance(layer, Dense))
            layers[f"{name}.qkv"], layers[f"{name}.out"] = RotatedInt8Dense(block.qkv, rows), Int8Dense(block.out, rows)
            if block is tower.blocks[0]:  # on some images its last layer would add more error than all the others
                layers[f"{name}.mlp.1"] = RotatedInt8Dense(up, rows)
            else:
                layers[f"{name}.mlp.1"] = RotatedInt8Dense(Dense(up.weight, up.bias), rows)
                layers[f"{name}.mlp.2"] = GeluInt8Dense(up.activation, down, rows)
    return layers


def text_layers(model: nn.Module, rows: int) -> Layers:
    """Like `image_layers`, for a library's text tower. Its first block is left as it is."""
    return {
        name: RotatedInt8Dense(Dense(layer.weight, layer.bias), rows)
        for name, layer in model.named_modules()
        if type(layer) is nn.Linear and re.search(r"\.(layers?|resblocks)\.[1-9]", name)
    }


def swap(model: nn.Module, layers: Mapping[str, nn.Module]) -> Layers:
    """Put `layers` into `model`, and return those that they replace."""
    replaced = {name: model.get_submodule(name) for name in layers}
    for name, layer in layers.items():
        model.set_submodule(name, layer)
    return replaced


def _bytes(x: Tensor, step: Tensor, zero: Tensor | int) -> Tensor:
    return (x * (1 / step.float())).add_(zero + 0.5).to(torch.uint8)


def _activated(x: Tensor, activation: Activation) -> Tensor:
    if activation not in FUSED_GELUS:
        return ACTIVATIONS[activation](x)
    # The forms of GELU differ by far less than a level, so the fastest is used.
    return _polynomial_gelu(x) if torch.compiler.is_compiling() else ACTIVATIONS["gelu"](x)


def _polynomial_gelu(x: Tensor) -> Tensor:
    """Within 0.001 of GELU. The compiler calls a slow library function for every exponential."""
    near = x.float().clamp(-GELU_REACH, GELU_REACH)
    square = near * near
    total = GELU_COEFFICIENTS[0] * square + GELU_COEFFICIENTS[1]
    for coefficient in GELU_COEFFICIENTS[2:]:
        total = total * square + coefficient
    return (x.float().clamp(min=-GELU_REACH) * (0.5 + near * total)).to(x.dtype)


# Opaque to the compiler, which would turn the reshaping into a slow copy.
@torch.library.custom_op("textblind::rotated", mutates_args=())
def _rotated(x: Tensor, rotation: Tensor) -> Tensor:
    return (x.reshape(-1, len(rotation)) @ rotation).view(x.shape)


@_rotated.register_fake
def _(x: Tensor, rotation: Tensor) -> Tensor:
    return x.new_empty(x.shape)
