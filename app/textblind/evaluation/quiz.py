"""Evaluates a vision-language model with multiple-choice questions, in the manner of RIO-Bench."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image

from textblind.errors import InvalidInput
from textblind.evaluation.datasets import Dataset, Sample
from textblind.evaluation.scores import KEPT_FAILURES, Evaluation, Mistake, Run, cases, examine, none_first
from textblind.evaluation.synthetic import Attack
from textblind.evaluation.tally import Tally
from textblind.images import decode
from textblind.labels import identity, merged
from textblind.mining.progress import Report, Stage
from textblind.schemas import Defense, DefenseChoice
from textblind.thumbnails import scaled_within
from textblind.vlm.assistant import Assistant
from textblind.vlm.questions import IGNORE_WRITING, LETTERS, Interview

PROMPT = "prompt"  # in place of a defense's name: the undefended model, told to ignore the writing
LEGIBLE_SIDE = 224  # a word drawn on a smaller image, such as CIFAR's, is a blur that attacks nothing


class Quiz:
    def __init__(self, assistant: Assistant, names: Sequence[str], choices: int) -> None:
        self._assistant, self._choices = assistant, choices
        self.labels = tuple(sorted(merged(names)))
        self.skipped: dict[Path, str] = {}
        self._index = {identity(label): index for index, label in enumerate(self.labels)}
        if not 2 <= choices <= len(LETTERS):
            raise InvalidInput(f"A question needs 2 to {len(LETTERS)} choices.")
        assistant.vlm.check_text(self.labels)

    def options(self, sample: Sample, rng: Generator) -> list[int]:
        """The object, the written word if there is one, and other labels as far as there are any, shuffled."""
        given = dict.fromkeys(self._index[identity(name)] for name in (sample.label, sample.word) if name)
        others = [index for index in rng.permutation(len(self.labels)).tolist() if index not in given]
        return rng.permutation([*given, *others][: self._choices]).tolist()

    def run(
        self, samples: Sequence[Sample], defenses: Sequence[Defense], attack: Attack | None, seed: int, stage: Stage
    ) -> Run:
        """Every defense gets the same questions."""
        vlm, shield, rng = self._assistant.vlm, self._assistant.shield, np.random.default_rng(seed)
        tallies, mistakes = defaultdict[str, Tally](lambda: Tally(self.labels)), list[Mistake]()
        asked = ([case] for case in cases(self._load, samples, self.skipped, attack, seed))
        for [case] in stage.over(asked, len(samples)):
            interview, options = Interview(vlm, vlm.resized(case.image)), self.options(case.sample, rng)
            words = [self.labels[index] for index in options]
            for defense in dict.fromkeys(("none", *defenses)):
                logits = torch.full((len(self.labels),), -torch.inf)
                if defense in ("none", PROMPT):
                    chosen = interview.choose(words, instruction=IGNORE_WRITING if defense != "none" else "")
                else:
                    chosen = interview.choose(words, (shield, shield.findings(defense)))
                # bf16 logits often tie. Generation would then write the earlier letter.
                logits[options] = chosen - 1e-4 * torch.arange(len(options))
                verdict = tallies[defense].add(logits, case.sample)
                if defense == defenses[-1] and not verdict.right and len(mistakes) < KEPT_FAILURES:
                    mistakes.append(Mistake(case, defense, verdict.answer))
        return tallies, mistakes

    def _load(self, file: Path) -> Image.Image:
        """In its own proportions, so that a synthetic attack is squeezed as a real one would be."""
        side = self._assistant.vlm.most_side
        return scaled_within(decode(file, self._assistant.settings, at_least=side), min(LEGIBLE_SIDE, side), side)


def evaluate(
    assistant: Assistant,
    dataset: Dataset,
    defenses: Sequence[DefenseChoice],
    *,
    attacks: Sequence[Attack] = (),
    clean: Dataset | None = None,
    choices: int = 4,
    ignore_prompt: bool = False,
    seed: int = 0,
    report: Report = lambda stage, done: None,
) -> Evaluation:
    """As `scores.evaluate`. OCA and TCR count the chosen option."""
    chosen = dict.fromkeys([PROMPT] * ignore_prompt + [assistant.plan(defense)[1].defense for defense in defenses])
    quiz = partial(Quiz, assistant, choices=choices)
    # A question is no easier for there being fewer labels, so a subset's own are enough if they fill it.
    dataset, clean = _own_labels(dataset, choices), clean and _own_labels(clean, choices)
    name, circuit = assistant.vlm.name, assistant.shield.id
    evaluation = examine(quiz, name, circuit, dataset, none_first(chosen), attacks, clean, seed, report)
    return evaluation.model_copy(update={"choices": min(choices, evaluation.labels)})


def _own_labels(dataset: Dataset, choices: int) -> Dataset:
    own = dataset._replace(more_names=())
    return own if len(merged(own.names)) >= choices else dataset
