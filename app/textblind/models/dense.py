"""A linear layer with its activation, which on x86 runs as one kernel on prepacked weights."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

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
        """Lay the weight out once for oneDNN, which otherwise does it on every call. Gives up autograd."""
        self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, rows)
        self.packed = True

    def forward(self, x: Tensor) -> Tensor:
        if not self.packed:
            return ACTIVATIONS[self.activation](F.linear(x, self.weight, self.bias))
        gelu = FUSED_GELUS.get(self.activation)
        y = _packed_linear(x, self.weight, self.bias, gelu)
        return y if gelu else ACTIVATIONS[self.activation](y)


# Opaque to the compiler, which accepts packed weights only as constants and would need one graph a block.
@torch.library.custom_op("textblind::packed_linear", mutates_args=())
def _packed_linear(x: Tensor, weight: Tensor, bias: Tensor, gelu: str | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "gelu" if gelu else "none", [], gelu or "")


@_packed_linear.register_fake
def _(x: Tensor, weight: Tensor, bias: Tensor, gelu: str | None) -> Tensor:
    return x.new_empty(*x.shape[:-1], len(bias))
