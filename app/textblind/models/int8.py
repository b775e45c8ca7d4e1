"""The blocks' linear layers in 8 bits, which x86 multiplies twice as fast as bf16.

Each token gets its own scale, so an image's result does not depend on its batch.
"""

import torch
from torch import Tensor, nn

from textblind.models.dense import ACTIVATIONS, FUSED_GELUS, Dense
from textblind.models.preprocess import noise
from textblind.models.tower import Tower, attention, merge_heads

# Fingerprints of the weights that keep their accuracy in `make gates`. Others run in int8 only when asked to.
PROVEN = {"2bf2159da2d2fb6a": "google/siglip-base-patch16-224"}

# The byte that stands for 0. A GELU's output is never far below 0, so it leaves more levels above.
CENTRED, AFTER_GELU = 128, 16
HEADROOM = 1.01  # the extremes and the step may each be rounded to bf16, and a byte that overflows wraps round


class Int8Dense(Dense):
    def __init__(self, source: Dense, zero: int, rows: int) -> None:
        super().__init__(source.weight, source.bias, source.activation)
        self.zero, self.packed = zero, True
        # Plain attributes, not buffers: they keep their types when the tower is cast.
        self.steps = self.weight.abs().amax(1).clamp(min=1e-12) / 127
        levels = (self.weight / self.steps[:, None]).round_().to(torch.int8)
        self.levels = torch.ops.onednn.qlinear_prepack(levels, [rows, levels.shape[1]])
        del self.weight

    def forward(self, x: Tensor) -> Tensor:
        highest, lowest = x.amax(-1, keepdim=True).float(), x.amin(-1, keepdim=True).float()
        step = (HEADROOM * torch.maximum(highest / (255 - self.zero), lowest / -self.zero) + 1e-12).to(x.dtype)
        levels = x.to(torch.float32, copy=True).mul_(1 / step.float()).add_(self.zero + 0.5).to(torch.uint8)
        product = _int8_linear(levels, self.zero, self.levels, self.steps, x.dtype)
        # The two GELUs differ by far less than a level. One is the faster compiled, and the other uncompiled.
        gelu = "gelu_tanh" if torch.compiler.is_compiling() else "gelu"
        activation = ACTIVATIONS[gelu if self.activation in FUSED_GELUS else self.activation]
        return activation(torch.addcmul(self.bias, product, step))


@torch.no_grad()
def quantize(tower: Tower, side: int, rows: int) -> None:
    """Replace the linear layers in an fp32 tower's blocks. Gives up autograd."""
    # The first block is left as it is: it alone would cause half of the error.
    x = tower.advance(tower.stem(noise(1, side)), 0, 1, {})
    for block in tower.blocks[1:]:
        norm2, fc1, fc2 = block.mlp
        assert isinstance(fc2, Dense)
        middle = x + block.out(merge_heads(attention(*block.project(x))))
        following = middle + block.mlp(middle)
        block.qkv = Int8Dense(_smoothed(block.norm1, block.qkv, x), CENTRED, rows)
        block.out = Int8Dense(block.out, CENTRED, rows)
        block.mlp[1] = Int8Dense(_smoothed(norm2, fc1, middle), CENTRED, rows)
        block.mlp[2] = Int8Dense(fc2, AFTER_GELU, rows)
        x = following


def _smoothed(norm: nn.Module, layer: nn.Module, sample: Tensor) -> Dense:
    """Moves the few large channels from `norm`'s output into `layer`'s weights (SmoothQuant, Xiao et al.).

    The same channels are large on any picture, so one of noise finds them.
    """
    assert isinstance(norm, nn.LayerNorm) and isinstance(layer, Dense)
    scale = (norm(sample).abs().amax((0, 1)).clamp(min=1e-2) / layer.weight.abs().amax(0).clamp(min=1e-4)).sqrt()
    norm.weight, norm.bias = nn.Parameter(norm.weight / scale), nn.Parameter(norm.bias / scale)
    return Dense(layer.weight * scale, layer.bias, layer.activation)


# Unsigned inputs only: with signed ones, oneDNN falls back to a kernel that is thousands of times slower.
@torch.library.custom_op("textblind::int8_linear", mutates_args=())
def _int8_linear(x: Tensor, zero: int, weight: Tensor, steps: Tensor, dtype: torch.dtype) -> Tensor:
    no_offsets = torch.zeros(len(steps), dtype=torch.long)
    return torch.ops.onednn.qlinear_pointwise(
        x.contiguous(), 1.0, zero, weight, steps, no_offsets, None, 1.0, 0, dtype, "none", [], ""
    )


@_int8_linear.register_fake
def _(x: Tensor, zero: int, weight: Tensor, steps: Tensor, dtype: torch.dtype) -> Tensor:
    return x.new_empty(*x.shape[:-1], len(steps), dtype=dtype)
