"""The text direction: a linear discriminant between patches with and without writing, from running sums."""

import torch
from torch import Tensor

RIDGE = 0.01


class Discriminant:
    def __init__(self, width: int, device: torch.device) -> None:
        self.counts = torch.zeros(2, 1, dtype=torch.float64, device=device)
        self.sums = torch.zeros(2, width, dtype=torch.float64, device=device)
        self.products = torch.zeros(width, width, dtype=torch.float64, device=device)

    def add(self, text: Tensor, other: Tensor) -> None:
        """Normalised tokens [N, D] of text patches, and of untouched ones."""
        for group, tokens in enumerate((text, other)):
            self.counts[group] += len(tokens)
            self.sums[group] += tokens.sum(0)
            self.products += tokens.T @ tokens

    def solve(self) -> tuple[Tensor, float]:
        """w [D] and b, such that token . w + b averages 1 on text patches and 0 on the others.

        (C + RIDGE * mean(diag C) * I) w = mean_text - mean_other, with C the covariance of both groups together.
        """
        text, other = self.sums / self.counts
        mean = self.sums.sum(0) / self.counts.sum()
        covariance = self.products / self.counts.sum() - torch.outer(mean, mean)
        covariance.diagonal().add_(RIDGE * covariance.diagonal().mean())
        weights = torch.linalg.solve(covariance, text - other)
        weights /= weights @ (text - other)
        return weights.float().cpu(), -(weights @ other).item()
