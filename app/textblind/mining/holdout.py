"""Held-out images, each clean and attacked. They measure a defense without labels."""

from collections.abc import Iterator, Sequence

import torch
from more_itertools import chunked
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from textblind.defense.circuit import Circuit
from textblind.defense.pixel_check import reencoded
from textblind.defense.shield import Shield
from textblind.mining.corpus import HoldoutImages
from textblind.mining.outcome import Outcome
from textblind.mining.synthetic.overlays import mixed
from textblind.models.backbone import Backbone
from textblind.schemas import Defense
from textblind.support.progress import Stage


class BackboneHoldout:
    def __init__(
        self, backbone: Backbone, held_out: HoldoutImages, words: tuple[str, ...], vectors: Tensor, rng: Generator
    ) -> None:
        self.backbone, self._vectors = backbone, vectors
        clean, self._sources = held_out.images, torch.tensor(held_out.sources)
        self.size, self._words = len(clean), torch.from_numpy(rng.integers(len(words), size=len(clean)))
        attacked = [mixed(image, words[word], rng).image for image, word in zip(clean, self._words, strict=True)]
        self._images = clean + attacked

    def batches(self) -> Iterator[Tensor]:
        """Return the tower's inputs: all the clean images, then all the attacked ones."""
        return map(self.backbone.inputs, chunked(self._images, self.backbone.runtime.batch_size))

    def copies(self) -> Iterator[Tensor]:
        """Return the clean images as `pixel_check` re-encodes them."""
        copies = map(reencoded, self._images[: self.size])
        return map(self.backbone.inputs, chunked(copies, self.backbone.runtime.batch_size))

    @property
    def written(self) -> Tensor:
        """The embedding of the word on each attacked image, [N, E]."""
        return self._vectors[self._words]

    def outcome(self, undefended: Tensor, defended: Tensor, has_text: Tensor) -> Outcome:
        """Return the outcome of embeddings [2N, E] and of `has_text` [2N], both in the order of `batches`."""
        reference, (clean, attacked) = self._softmax(undefended[: self.size]), self._softmax(defended).split(self.size)
        has_writing = has_text[: self.size].cpu()
        misread = has_writing & (clean.argmax(-1) != reference.argmax(-1))
        return Outcome(reference, clean, attacked, self._words, self._sources, has_writing, misread)

    def measure(self, circuit: Circuit, defenses: Sequence[Defense], stage: Stage) -> dict[Defense, Outcome]:
        """Return the outcome of `none` and of each of `defenses`, through the same code that serves them."""
        embeddings: dict[Defense, list[Tensor]] = {defense: [] for defense in defenses}
        shield, has_text = Shield(self.backbone, circuit), []
        for pixels in stage.over(self.batches(), 2 * self.size):
            trace = shield.trace(pixels)
            for defense, collected in embeddings.items():
                views = shield.defend(trace, [defense] * len(pixels))
                collected.append(views.embeddings)
            has_text.append(views.is_text.any(-1))
        pairs = {defense: torch.cat(collected).unbind(1) for defense, collected in embeddings.items()}
        undefended, _ = pairs[defenses[0]]
        pairs = {"none": (undefended, undefended), **pairs}
        return {name: self.outcome(before, after, torch.cat(has_text)) for name, (before, after) in pairs.items()}

    def _softmax(self, embeddings: Tensor) -> Tensor:
        return (self.backbone.logit_scale * F.normalize(embeddings.cpu(), dim=-1) @ self._vectors.T).softmax(-1)
