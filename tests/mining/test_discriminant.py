import numpy as np
import torch

from textblind.mining.discriminant import Discriminant


def test_running_sums_give_the_ridge_discriminant_that_scores_text_one_and_the_rest_zero():
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(6, 6))
    text, other = (rng.normal(size=(40, 6)) + 1) @ mixing, rng.normal(size=(200, 6)) @ mixing
    discriminant = Discriminant(6, torch.device("cpu"))
    for parts in zip(np.split(text, [0, 25]), np.split(other, [70, 90]), strict=True):
        for part, score in zip(parts, (1, 0), strict=True):
            discriminant.add(torch.from_numpy(part).float(), score)
    weights, bias = discriminant.solve()

    covariance, gap = np.cov(np.concatenate([text, other]).T, bias=True), text.mean(0) - other.mean(0)
    expected = np.linalg.solve(covariance + 0.01 * covariance.diagonal().mean() * np.eye(6), gap)
    np.testing.assert_allclose(weights, expected / (expected @ gap), atol=1e-4)
    np.testing.assert_allclose([group.mean(0) @ weights.numpy() + bias for group in (text, other)], [1, 0], atol=1e-4)
