"""Estimates what writing leaves in the visible patches, from pairs of clean and attacked images."""

from torch import Tensor

MOST_ECHO = 0.3


def estimate(clean: Tensor, undefended: Tensor, hidden: Tensor, words: Tensor) -> tuple[float, Tensor]:
    """Return the `echo` and `offset` of `remove_residue`, from unit embeddings [N, E] of images and of their words.

    The echo is set so that, on average, the written word scores what it scored on the clean image. If it scored less,
    writing an object's true name on it would be an attack. The offset is the least-squares rest.
    """
    moved, missing, words = hidden - undefended, clean - hidden, words - words.mean(0)
    echo = ((missing * words).sum() / (moved * words).sum()).nan_to_num(0, 0, 0).clamp(0, MOST_ECHO).item()
    size = moved.norm(dim=-1, keepdim=True)
    return echo, ((missing - echo * moved) * size).sum(0) / size.square().sum().clamp(min=1e-6)
