"""Fixed inputs with which two forms of a tower are compared."""

import torch
from torch import Tensor
from torch.nn import functional as F


def noise(count: int, side: int) -> Tensor:
    """Return a fixed input for a tower, [count, side, side, 3], with detail at every scale as in a photo."""
    generator = torch.Generator().manual_seed(0)
    octaves = [torch.randn(count, 3, 2**power, 2**power, generator=generator) for power in range(1, 8)]
    return torch.stack([F.interpolate(each, side, mode="bilinear") for each in octaves]).sum(0).permute(0, 2, 3, 1) / 4
