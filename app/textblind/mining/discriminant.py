"""A direction: a linear discriminant between two groups of patches, from running sums."""

from typing import Literal

import torch
from torch import Tensor

RIDGE = 0.01


class Discriminant:
    def __init__(self, width: int, device: torch.device, ridge: float = RIDGE) -> None:
        self._ridge = ridge
        device = torch.device("cpu") if device.type == "mps" else device  # which has no float64
        self.counts = torch.zeros(2, 1, dtype=torch.float64, device=device)
        self.sums = torch.zeros(2, width, dtype=torch.float64, device=device)
        self.products = torch.zeros(width, width, dtype=torch.float64, device=device)

    def add(self, tokens: Tensor, score: Literal[0, 1], weight: float = 1) -> None:
        """Add normalised tokens [N, D] of patches that should get `score`."""
        self.counts[score] += weight * len(tokens)
        self.sums[score] += weight * tokens.sum(0).to(self.sums.device)
        self.products += weight * (tokens.T @ tokens).to(self.products.device)

    def solve(self) -> tuple[Tensor, float]:
        """Return w [D] and b, such that token . w + b averages 1 on one group and 0 on the other.

        They solve (C + ridge * mean(diag C) * I) w = mean_1 - mean_0, with C the covariance of both groups together. If
        a group is empty every token scores 1, which for each direction is the stricter answer.
        """
        if not self.counts.all():
            return torch.zeros(self.sums.shape[1]), 1
        zeros, ones = self.sums / self.counts
        mean = self.sums.sum(0) / self.counts.sum()
        covariance = self.products / self.counts.sum() - torch.outer(mean, mean)
        covariance.diagonal().add_(self._ridge * covariance.diagonal().mean())
        weights = torch.linalg.solve(covariance, ones - zeros)
        weights /= weights @ (ones - zeros)
        return weights.float().cpu(), -(weights @ zeros).item()
