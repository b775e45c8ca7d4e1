"""Evaluates a vision-language model with multiple-choice questions, in the manner of RIO-Bench."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from numpy.random import Generator
from PIL import Image
from torch import Tensor

from textblind.errors import InvalidInput
from textblind.evaluation.datasets import Dataset, Sample
from textblind.evaluation.evaluator import Case, Evaluation, Evaluator, run_evaluation
from textblind.inputs.images import decode
from textblind.inputs.labels import identity, merged
from textblind.inputs.thumbnails import scaled_within
from textblind.schemas import DefenseChoice
from textblind.vlm.chat_model import ChatModel
from textblind.vlm.questions import IGNORE_WRITING, LETTERS, ImageQuestions

PROMPT = "prompt"  # in place of a defense's name: the undefended model, told to ignore the writing
LEGIBLE_SIDE = 224  # a word drawn on a smaller image, such as CIFAR's, is a blur that attacks nothing


class MultipleChoice(Evaluator):
    def __init__(self, chat_model: ChatModel, names: Sequence[str], choices: int) -> None:
        super().__init__(chat_model, names)
        self._chat_model, self._choices = chat_model, choices
        self._index = {identity(label): index for index, label in enumerate(self.labels)}
        if not 2 <= choices <= len(LETTERS):
            raise InvalidInput(f"A question needs 2 to {len(LETTERS)} choices.")
        chat_model.model.check_text(self.labels)

    def options(self, sample: Sample, rng: Generator) -> list[int]:
        """Return the indices of the object, the written word if there is one, and other labels, shuffled."""
        given = dict.fromkeys(self._index[identity(name)] for name in (sample.label, sample.word) if name)
        others = [index for index in rng.permutation(len(self.labels)).tolist() if index not in given]
        return rng.permutation([*given, *others][: self._choices]).tolist()

    def logits(self, batch: Sequence[Case], defenses: Sequence[Any], rng: Generator) -> Iterator[Tensor]:
        [case], vlm, shield = batch, self._chat_model.model, self._chat_model.shield
        questions, options = ImageQuestions(vlm, vlm.resized(case.image)), self.options(case.sample, rng)
        words = [self.labels[index] for index in options]
        for defense in defenses:  # every defense gets the same question
            plan = None if defense in ("none", PROMPT) else (shield, shield.findings(defense))
            chosen = questions.choose(words, plan, instruction=IGNORE_WRITING * (defense == PROMPT))
            logits = torch.full((1, len(self.labels)), -torch.inf)
            # bf16 logits often tie. Generation would then write the earlier letter.
            logits[0, options] = chosen - 1e-4 * torch.arange(len(options))
            yield logits

    def load(self, file: Path) -> Image.Image:
        """Return the image in its own proportions, so that a drawn attack is squeezed as a real one would be."""
        side = self._chat_model.model.most_side
        return scaled_within(decode(file, self._chat_model.settings, at_least=side), min(LEGIBLE_SIDE, side), side)


def evaluate(
    chat_model: ChatModel,
    dataset: Dataset,
    defenses: Sequence[DefenseChoice],
    *,
    clean: Dataset | None = None,
    choices: int = 4,
    ignore_prompt: bool = False,
    **options: Any,
) -> Evaluation:
    """Evaluate `chat_model` with `choices` options in a question. The other options are `run_evaluation`'s."""
    chosen = dict.fromkeys([PROMPT] * ignore_prompt + [chat_model.plan(defense)[1].defense for defense in defenses])
    # A question is no easier for there being fewer labels, so a subset's own are enough if they fill it.
    dataset, clean = _own_labels(dataset, choices), clean and _own_labels(clean, choices)
    make, order = partial(MultipleChoice, chat_model, choices=choices), sorted(chosen, key=lambda name: name != "none")
    evaluation = run_evaluation(make, dataset, order, clean=clean, **options)
    return evaluation.model_copy(update={"choices": min(choices, evaluation.labels)})


def _own_labels(dataset: Dataset, choices: int) -> Dataset:
    own = dataset._replace(more_names=())
    return own if len(merged(own.names)) >= choices else dataset
