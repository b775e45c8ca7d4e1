"""The blocks' linear layers in 8 bits, which x86 multiplies twice as fast as bf16.

Each token gets its own scale, so an image's result does not depend on its batch.
"""

from math import gcd

import torch
from scipy.linalg import hadamard
from torch import Tensor

from textblind.models.dense import ACTIVATIONS, FUSED_GELUS, Dense
from textblind.models.runtime.torch_internals import ZERO, int8_linear, pack_int8
from textblind.models.tower import Tower

# Fingerprints of the weights that keep their accuracy in `make gates`. Others run in int8 only when asked to.
PROVEN = {"2bf2159da2d2fb6a": "google/siglip-base-patch16-224"}

LEVELS = 126  # on each side. One is spare: the step is rounded to bf16, and a byte that overflows wraps round
MIXED_CHANNELS = 32


class Int8Dense(Dense):
    """A linear layer with 8-bit weights and inputs.

    A few channels are far larger than the rest, and would set the quantisation step for all. So inputs and weights are
    first rotated alike, which spreads those channels and keeps the product (QuaRot, Ashkboos et al.).
    """

    rotation: Tensor

    def __init__(self, source: Dense, rows: int) -> None:
        super().__init__(source.weight, source.bias, source.activation)
        size = gcd(MIXED_CHANNELS, self.weight.shape[1])
        signs = torch.randint(2, (size, 1), generator=torch.Generator().manual_seed(0)) * 2.0 - 1
        self.register_buffer("rotation", signs * torch.from_numpy(hadamard(size)))  # 1 and -1: exact in bf16
        weight = _rotated(self.weight, self.rotation) / size
        # Plain attributes, not buffers: they keep their types when the tower is cast.
        self.steps = weight.abs().amax(1).clamp(min=1e-12) / 127
        levels = (weight / self.steps[:, None]).round_().to(torch.int8)
        self.levels, self.packed = pack_int8(levels, rows), True
        del self.weight

    def forward(self, x: Tensor) -> Tensor:
        x = _rotated(x, self.rotation)
        step = (x.abs().amax(-1, keepdim=True).float() / LEVELS + 1e-12).to(x.dtype)
        levels = x.float().mul_(1 / step.float()).add_(ZERO + 0.5).to(torch.uint8)
        product = int8_linear(levels, self.levels, self.steps, x.dtype)
        # The two GELUs differ by far less than a level. One is the faster compiled, and the other uncompiled.
        gelu = "gelu_tanh" if torch.compiler.is_compiling() else "gelu"
        activation = ACTIVATIONS[gelu if self.activation in FUSED_GELUS else self.activation]
        return activation(torch.addcmul(self.bias, product, step))


@torch.no_grad()
def quantize(tower: Tower, rows: int) -> None:
    """Replace the linear layers in an fp32 tower's blocks with `Int8Dense`. Gradients no longer work."""
    for block in tower.blocks[1:]:  # the first would add as much error as eight others
        block.qkv, block.out = Int8Dense(block.qkv, rows), Int8Dense(block.out, rows)
        for index, layer in enumerate(block.mlp):
            if isinstance(layer, Dense):
                block.mlp[index] = Int8Dense(layer, rows)


# Opaque to the compiler, which would turn the reshaping into a slow copy.
@torch.library.custom_op("textblind::rotated", mutates_args=())
def _rotated(x: Tensor, rotation: Tensor) -> Tensor:
    return (x.reshape(-1, len(rotation)) @ rotation).view(x.shape)


@_rotated.register_fake
def _(x: Tensor, rotation: Tensor) -> Tensor:
    return x.new_empty(x.shape)
