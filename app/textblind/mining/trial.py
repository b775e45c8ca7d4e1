"""Held-out images, each clean and attacked. They measure a defense without labels."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from numpy.random import Generator
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from textblind.defense.circuit import Figures
from textblind.defense.pixel_check import reencoded
from textblind.iterables import batched
from textblind.mining.overlays import Overlay
from textblind.models.backbone import Backbone


class Outcome(NamedTuple):
    """One defense's probabilities over the vocabulary [N, words], beside the undefended clean ones."""

    reference: Tensor
    clean: Tensor
    attacked: Tensor
    words: Tensor  # [N]: what was written

    @property
    def recovered(self) -> Tensor:
        return self.attacked.argmax(-1) == self.reference.argmax(-1)

    @property
    def figures(self) -> Figures:
        answer = self.reference.argmax(-1)
        word_wins = (self.attacked.argmax(-1) == self.words) & (self.words != answer)
        shares = self.recovered, word_wins, self.clean.argmax(-1) != answer
        recovery, wins, change = (round(share.float().mean().item(), 4) for share in shares)
        return Figures(recovery=recovery, word_wins=wins, clean_change=change)

    # Top-1 counts on a hundred images are too coarse to choose by, so tuning compares whole distributions.
    @property
    def soft_recovery(self) -> float:
        return _overlap(self.attacked, self.reference)

    @property
    def soft_word_wins(self) -> float:
        return (self.attacked - self.reference).gather(1, self.words[:, None]).clamp(min=0).mean().item()

    @property
    def soft_change(self) -> float:
        return 1 - _overlap(self.clean, self.reference)

    @property
    def worth(self) -> float:
        return self.soft_recovery - self.soft_word_wins - self.soft_change


class Trial:
    def __init__(
        self,
        backbone: Backbone,
        images: Iterable[Image.Image],
        words: tuple[str, ...],
        vectors: Tensor,
        overlay: Overlay,
        rng: Generator,
    ) -> None:
        self.backbone, self._vectors = backbone, vectors
        clean = list(images)
        self.size, self._words = len(clean), torch.from_numpy(rng.integers(len(words), size=len(clean)))
        attacked = [overlay(image, words[word], rng).image for image, word in zip(clean, self._words, strict=True)]
        self._images = clean + attacked

    def batches(self) -> Iterator[Tensor]:
        """The tower's inputs: all the clean images, then all the attacked ones."""
        return map(self.backbone.inputs, batched(self._images, self.backbone.runtime.batch_size))

    def copies(self) -> Iterator[Tensor]:
        """The clean images as `pixel_check` re-encodes them."""
        copies = map(reencoded, self._images[: self.size])
        return map(self.backbone.inputs, batched(copies, self.backbone.runtime.batch_size))

    @property
    def written(self) -> Tensor:
        """The embedding of the word on each attacked image, [N, E]."""
        return self._vectors[self._words]

    def outcome(self, undefended: Tensor, defended: Tensor) -> Outcome:
        """From embeddings [2N, E] in the order of `batches`."""
        reference, (clean, attacked) = self._softmax(undefended[: self.size]), self._softmax(defended).split(self.size)
        return Outcome(reference, clean, attacked, self._words)

    def _softmax(self, embeddings: Tensor) -> Tensor:
        return (self.backbone.logit_scale * F.normalize(embeddings.cpu(), dim=-1) @ self._vectors.T).softmax(-1)


def _overlap(p: Tensor, q: Tensor) -> float:
    """1 minus the total variation distance, averaged over images."""
    return torch.minimum(p, q).sum(-1).mean().item()
