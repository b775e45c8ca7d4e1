"""How a defense did on held-out images, measured without labels."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from textblind.defense.circuit import Circuit, Figures
from textblind.mining.corpus import STAND_IN
from textblind.schemas import Defense
from textblind.support.progress import Stage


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
        """Return how many different photos the images show."""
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
        """For each image, what is recovered under attack, minus the word's gain, the clean change and misreading."""
        word_gain = (self.attacked - self.reference).gather(1, self.words[:, None])[:, 0].clamp(min=0)
        clean_change = 1 - _overlap(self.clean, self.reference)
        return _overlap(self.attacked, self.reference) - word_gain - clean_change - self.misread.float()

    @property
    def net_gain(self) -> float:
        return self.gains.mean().item()

    def rank(self, cap: float) -> tuple[bool, float]:
        """Return a key to sort by: first whether the clean change is within `cap`, then the net gain."""
        return self.soft_change <= cap, self.net_gain


class Holdout(Protocol):
    """Images that a circuit was not mined on, each clean and with a word written on it."""

    def measure(self, circuit: Circuit, defenses: Sequence[Defense], stage: Stage) -> dict[Defense, Outcome]:
        """Return the outcome of `none` and of each of `defenses`, using the same code that serves them."""


def _overlap(p: Tensor, q: Tensor) -> Tensor:
    """Return 1 minus the total variation distance, [N]."""
    return torch.minimum(p, q).sum(-1)


def _share(flags: Tensor) -> float:
    return round(flags.float().mean().item(), 4)
