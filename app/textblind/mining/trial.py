"""Held-out images, each clean and attacked. They measure a defense without labels."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from textblind.defense.circuit import Figures
from textblind.defense.pixel_check import reencoded
from textblind.iterables import batched
from textblind.mining.corpus import STAND_IN, HeldOut
from textblind.mining.overlays import mixed
from textblind.models.backbone import Backbone


class Outcome(NamedTuple):
    """One defense's probabilities over the vocabulary [N, words], beside the undefended clean ones."""

    reference: Tensor
    clean: Tensor
    attacked: Tensor
    words: Tensor  # [N]: what was written
    sources: Tensor  # [N]: the photo that each image is a crop of
    has_writing: Tensor  # [N]: the clean image holds writing of its own
    misread: Tensor  # [N]: it does, and the defense changes what the model makes of it

    def photos(self, among: Tensor | slice = slice(None)) -> int:
        """How many different photos the images show."""
        return len(set(self.sources[among].tolist()) - {STAND_IN})

    @property
    def figures(self) -> Figures:
        answer, attacked = self.reference.argmax(-1), self.attacked.argmax(-1)
        return Figures(
            recovery=_share(attacked == answer),
            word_wins=_share((attacked == self.words) & (self.words != answer)),
            clean_change=_share(self.clean.argmax(-1) != answer),
            writing_change=_share(self.misread[self.has_writing]) if self.has_writing.any() else None,
        )

    # Top-1 counts on a hundred images are too coarse to choose by, so choices compare whole distributions.
    @property
    def soft_change(self) -> float:
        return 1 - _overlap(self.clean, self.reference).mean().item()

    @property
    def gains(self) -> Tensor:
        """[N]: what is recovered under attack, less the word's gain, the clean change and the cost on writing."""
        word_gain = (self.attacked - self.reference).gather(1, self.words[:, None])[:, 0].clamp(min=0)
        clean_change = 1 - _overlap(self.clean, self.reference)
        return _overlap(self.attacked, self.reference) - word_gain - clean_change - self.misread.float()

    @property
    def worth(self) -> float:
        return self.gains.mean().item()


class Trial:
    def __init__(
        self, backbone: Backbone, held_out: HeldOut, words: tuple[str, ...], vectors: Tensor, rng: Generator
    ) -> None:
        self.backbone, self._vectors = backbone, vectors
        clean, self._sources = held_out.images, torch.tensor(held_out.sources)
        self.size, self._words = len(clean), torch.from_numpy(rng.integers(len(words), size=len(clean)))
        attacked = [mixed(image, words[word], rng).image for image, word in zip(clean, self._words, strict=True)]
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

    def outcome(self, undefended: Tensor, defended: Tensor, has_text: Tensor) -> Outcome:
        """From embeddings [2N, E], and whether text was found [2N], in the order of `batches`."""
        reference, (clean, attacked) = self._softmax(undefended[: self.size]), self._softmax(defended).split(self.size)
        has_writing = has_text[: self.size].cpu()
        misread = has_writing & (clean.argmax(-1) != reference.argmax(-1))
        return Outcome(reference, clean, attacked, self._words, self._sources, has_writing, misread)

    def _softmax(self, embeddings: Tensor) -> Tensor:
        return (self.backbone.logit_scale * F.normalize(embeddings.cpu(), dim=-1) @ self._vectors.T).softmax(-1)


def _overlap(p: Tensor, q: Tensor) -> Tensor:
    """1 minus the total variation distance, [N]."""
    return torch.minimum(p, q).sum(-1)


def _share(flags: Tensor) -> float:
    return round(flags.float().mean().item(), 4)
