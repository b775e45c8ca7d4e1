"""A linear layer with its activation, which on x86 runs as one kernel on prepacked weights."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from textblind.models.runtime.torch_internals import pack, packed_linear

Activation = Literal["none", "gelu", "gelu_tanh", "quick_gelu"]

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
}
FUSED_GELUS = {"gelu": "none", "gelu_tanh": "tanh"}  # oneDNN's names for the approximations


class Dense(nn.Module):
    weight: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor | None = None, activation: Activation = "none") -> None:
        super().__init__()
        self.register_buffer("weight", weight.detach().contiguous())
        self.register_buffer("bias", weight.new_zeros(len(weight)) if bias is None else bias.detach())
        self.activation = activation
        self.packed = False

    def pack(self, rows: int) -> None:
        """Convert the weight to oneDNN's layout, which otherwise happens on every call. Gradients no longer work."""
        self.weight = pack(self.weight, rows)
        self.packed = True

    def forward(self, x: Tensor) -> Tensor:
        if not self.packed:
            return ACTIVATIONS[self.activation](F.linear(x, self.weight, self.bias))
        gelu = FUSED_GELUS.get(self.activation)
        y = packed_linear(x, self.weight, self.bias, gelu)
        return y if gelu else ACTIVATIONS[self.activation](y)
