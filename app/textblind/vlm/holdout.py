"""Held-out images, each clean and attacked. With no labels, the model's own name for the clean image stands in."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from numpy.random import Generator
from PIL import Image
from torch import Tensor

from textblind.defense.circuit import Circuit
from textblind.inputs.labels import identity
from textblind.mining.corpus import HoldoutImages
from textblind.mining.outcome import Outcome
from textblind.mining.synthetic import overlays
from textblind.schemas import Defense
from textblind.support.progress import Stage
from textblind.vlm.model import Vlm
from textblind.vlm.questions import ImageQuestions
from textblind.vlm.shield import VlmShield

READ_TOKENS = 2  # enough to tell whether the same word is being read

Candidate = tuple[VlmShield, Defense]


class Case(NamedTuple):
    clean: Image.Image
    attacked: Image.Image
    word: str
    place: int  # of the word among the two options


class Answers(NamedTuple):
    chances: Tensor  # of the two options, [clean and attacked, undefended and each candidate, 2]
    has_writing: bool
    misread: Tensor  # [undefended and each candidate]: the clean image's writing is read differently


class VlmHoldout:
    def __init__(self, vlm: Vlm, held_out: HoldoutImages, words: tuple[str, ...], rng: Generator) -> None:
        self._vlm, self._cases, self._names = vlm, list[Case](), dict[int, str]()
        self._sources = torch.tensor(held_out.sources)
        for index, image in enumerate(held_out.images):
            word = words[rng.integers(len(words))]
            self._cases.append(Case(image, overlays.mixed(image, word, rng).image, word, index % 2))

    def measure(self, circuit: Circuit, defenses: Sequence[Defense], stage: Stage) -> dict[Defense, Outcome]:
        shield = VlmShield(self._vlm.vision, circuit)
        return dict(zip(("none", *defenses), self.outcomes([(shield, each) for each in defenses], stage), strict=True))

    def outcomes(self, candidates: Sequence[Candidate], stage: Stage) -> list[Outcome]:
        """Return the undefended outcome, then each candidate's, in questions that offer the name and the word."""
        cases = stage.over(([case] for case in self._cases), len(self._cases))
        answers = [self._ask(index, case, candidates) for index, [case] in enumerate(cases)]
        clean, attacked = torch.stack([each.chances for each in answers], dim=2)
        places, has_writing = [case.place for case in self._cases], [each.has_writing for each in answers]
        common = torch.tensor(places), self._sources, torch.tensor(has_writing)
        misread = torch.stack([each.misread for each in answers], dim=1)
        return [Outcome(clean[0], clean[row], attacked[row], *common, misread[row]) for row in range(len(clean))]

    def _ask(self, index: int, case: Case, candidates: Sequence[Candidate]) -> Answers:
        clean, attacked = ImageQuestions(self._vlm, case.clean), ImageQuestions(self._vlm, case.attacked)
        if index not in self._names:
            name = clean.name()
            self._names[index] = "something else" if identity(name) == identity(case.word) else name
        options = [self._names[index]]
        options.insert(case.place, case.word)
        on_clean, on_attacked = ([(shield, shield.findings(name)) for shield, name in candidates] for _ in range(2))
        logits = [
            torch.stack([questions.choose(options, defense) for defense in (None, *defenses)])
            for questions, defenses in ((clean, on_clean), (attacked, on_attacked))
        ]
        has_writing = any(findings.text_found for _, findings in on_clean)
        # The object's name says little about sequence, so an image with writing gets a question of its own.
        read = [clean.written(defense, tokens=READ_TOKENS) if has_writing else "" for defense in (None, *on_clean)]
        return Answers(torch.stack(logits).softmax(-1), has_writing, torch.tensor([each != read[0] for each in read]))
