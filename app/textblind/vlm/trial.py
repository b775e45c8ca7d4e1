"""Held-out images, each clean and attacked. With no labels, the model's own name for the clean image stands in."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from numpy.random import Generator
from PIL import Image
from torch import Tensor

from textblind.labels import identity
from textblind.mining import overlays
from textblind.mining.progress import Stage
from textblind.mining.trial import Outcome
from textblind.schemas import Defense
from textblind.vlm.model import Vlm
from textblind.vlm.questions import Interview
from textblind.vlm.shield import VlmShield

Candidate = tuple[VlmShield, Defense]


class Case(NamedTuple):
    clean: Image.Image
    attacked: Image.Image
    word: str
    place: int  # of the word among the two options


class VlmTrial:
    def __init__(self, vlm: Vlm, images: Iterable[Image.Image], words: tuple[str, ...], rng: Generator) -> None:
        self._vlm, self._cases, self._names = vlm, list[Case](), dict[int, str]()
        for index, image in enumerate(images):
            word = words[rng.integers(len(words))]
            self._cases.append(Case(image, overlays.mixed(image, word, rng).image, word, index % 2))

    def outcomes(self, candidates: Sequence[Candidate], stage: Stage) -> list[Outcome]:
        """The undefended outcome, then each candidate's, in questions that offer the name and the word."""
        cases = stage.over(([case] for case in self._cases), len(self._cases))
        clean, attacked = torch.stack([self._ask(index, case, candidates) for index, [case] in enumerate(cases)], dim=2)
        places = torch.tensor([case.place for case in self._cases])
        return [Outcome(clean[0], *pair, places) for pair in zip(clean, attacked, strict=True)]

    def _ask(self, index: int, case: Case, candidates: Sequence[Candidate]) -> Tensor:
        """The chances of the options, [clean and attacked, 1 + candidates, 2]."""
        interviews = Interview(self._vlm, case.clean), Interview(self._vlm, case.attacked)
        if index not in self._names:
            name = interviews[0].name()
            self._names[index] = "something else" if identity(name) == identity(case.word) else name
        options = [self._names[index]]
        options.insert(case.place, case.word)
        return torch.stack([_answers(interview, options, candidates) for interview in interviews]).softmax(-1)


def _answers(interview: Interview, options: list[str], candidates: Sequence[Candidate]) -> Tensor:
    defended = [interview.choose(options, (shield, shield.findings(defense))) for shield, defense in candidates]
    return torch.stack([interview.choose(options), *defended])
