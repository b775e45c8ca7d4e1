"""Runs the defenses over a data set, as it is and under synthetic attacks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from more_itertools import chunked, flatten
from numpy.random import Generator
from PIL import Image
from pydantic import BaseModel, Field
from torch import Tensor

from textblind.defended.model import DefendedModel
from textblind.errors import InvalidInput, TextblindError, quoted
from textblind.evaluation.attacks.writing import Attack
from textblind.evaluation.datasets import Dataset, Sample
from textblind.evaluation.scorer import AS_GIVEN, Score, Scorer
from textblind.inputs.labels import merged
from textblind.support.progress import Report, Stage, stages

KEPT_FAILURES = 24  # for each attack and defense


class Case(NamedTuple):
    sample: Sample
    image: Image.Image  # as the model sees it


class Mistake(NamedTuple):
    case: Case
    defense: str
    answer: str
    undefended: str


class Skipped(BaseModel):
    file: str
    reason: str


class Evaluation(BaseModel, arbitrary_types_allowed=True):
    model: str
    circuit: str
    labels: int
    choices: int | None = Field(default=None, description="The options in a vision-language model's question.")
    results: list[Score]
    skipped: list[Skipped]
    undefended: list[Score] = Field(exclude=True, description="By attack, also if `none` was not asked for.")
    mistakes: dict[str, list[Mistake]] = Field(exclude=True, description="Some of each defense's, by attack.")


Run = tuple[dict[str, Scorer], list[Mistake]]  # by defense, `none` among them


class Evaluator(ABC):
    """Asks one kind of model about images, with a data set's object names and written words as the labels."""

    batch_size = 1  # of `logits`

    def __init__(self, defended: DefendedModel[Any, Any], names: Sequence[str]) -> None:
        self.defended, self.labels = defended, tuple(sorted(merged(names)))
        self.skipped: dict[Path, str] = {}  # the files that could not be read, and why

    @abstractmethod
    def load(self, file: Path) -> Image.Image:
        """Return the image as attacks are drawn on it. Raises `TextblindError` if it cannot be read."""

    @abstractmethod
    def logits(self, batch: Sequence[Case], defenses: Sequence[Any], rng: Generator) -> Iterable[Tensor]:
        """For each of `defenses`, return the labels' logits [images, labels]."""

    def cases(self, samples: Sequence[Sample], attack: Attack | None = None, seed: int = 0) -> Iterator[Case]:
        """Yield the samples that can be read, under `attack`. Raises `InvalidInput` if none can."""

        def image_or_none(sample: Sample) -> Image.Image | None:
            try:
                return self.load(sample.file)
            except TextblindError as error:
                self.skipped[sample.file] = str(error)
                return None

        read = 0
        for sample, image in zip(samples, self.defended.model.runtime.map(image_or_none, samples), strict=True):
            if image is None:
                continue
            if attack:
                image, word = attack.apply(image, sample.label, np.random.default_rng([seed, read]))
                sample = sample._replace(word=word)
            read += 1
            yield Case(sample, image)
        if samples and not read:
            raise InvalidInput(f"None of the images can be read. {samples[0].file}: {self.skipped[samples[0].file]}")

    def run(
        self, samples: Sequence[Sample], defenses: Sequence[str], attack: Attack | None, seed: int, stage: Stage
    ) -> Run:
        """Score `none` and `defenses` on the same images, and keep some of each one's mistakes."""
        scorers, rng = {name: Scorer(self.labels) for name in ("none", *defenses)}, np.random.default_rng(seed)
        mistakes = {name: list[Mistake]() for name in [*scorers][1:] or scorers}
        for batch in stage.over(chunked(self.cases(samples, attack, seed), self.batch_size), len(samples)):
            for defense, rows in zip(scorers, self.logits(batch, [*scorers], rng), strict=True):
                for case, logits in zip(batch, rows, strict=True):
                    verdict = scorers[defense].add(logits, case.sample)
                    undefended = scorers["none"].verdicts[len(scorers[defense].verdicts) - 1]
                    if defense in mistakes and not verdict.right and len(mistakes[defense]) < KEPT_FAILURES:
                        mistakes[defense].append(Mistake(case, defense, verdict.answer, undefended.answer))
        return scorers, [*flatten(mistakes.values())]


def run_evaluation(
    make_evaluator: Callable[[Sequence[str]], Evaluator],
    dataset: Dataset,
    chosen: Sequence[str],
    *,
    attacks: Sequence[Attack] = (),
    clean: Dataset | None = None,
    seed: int = 0,
    report: Report = lambda stage, done: None,
) -> Evaluation:
    """Score the `chosen` defenses on `dataset`, and on its clean images under each of `attacks`.

    The clean cost is measured on those images, or on `clean` if it is given. Raises `InvalidInput` for an unusable set.
    """
    unwritten = [sample for sample in dataset.samples if not sample.word]
    if attacks and not unwritten:
        raise InvalidInput("Every image already has a word on it. Synthetic attacks need clean images.")
    work = {AS_GIVEN: len(dataset.samples)} | {attack.name: len(unwritten) for attack in attacks}
    stage = stages(report, **work, clean=len(clean.samples) if clean else 0)

    evaluator = make_evaluator(_two_or_more([*dataset.names, *(word for attack in attacks for word in attack.words)]))
    clean_evaluator = make_evaluator(_two_or_more(clean.names)) if clean else evaluator
    runs = {None: evaluator.run(dataset.samples, chosen, None, seed, stage[AS_GIVEN])} | {
        attack.name: evaluator.run(unwritten, chosen, attack, seed, stage[attack.name]) for attack in attacks
    }
    clean_scorers, _ = clean_evaluator.run(clean.samples, chosen, None, seed, stage["clean"]) if clean else runs[None]
    loose = [*dataset.unlabelled, *(clean.unlabelled if clean else ())]
    unlabelled = dict.fromkeys(loose, "Neither its name nor its folder gives it a label.")
    return Evaluation(
        model=evaluator.defended.model.name,
        circuit=evaluator.defended.shield.id,
        labels=len(evaluator.labels),
        results=[
            scorers[name].score(name, attack).model_copy(update={"clean_cost": _cost(clean_scorers, name)})
            for attack, (scorers, _) in runs.items()
            for name in chosen
        ],
        undefended=[scorers["none"].score("none", attack) for attack, (scorers, _) in runs.items()],
        skipped=[
            Skipped(file=str(file), reason=reason)
            for file, reason in sorted((unlabelled | evaluator.skipped | clean_evaluator.skipped).items())
        ],
        mistakes={attack or AS_GIVEN: mistakes for attack, (_, mistakes) in runs.items() if mistakes},
    )


def _two_or_more(names: Sequence[str]) -> Sequence[str]:
    if len(merged(names)) < 2:
        raise InvalidInput(f"A set's only label is {quoted(names[0])}, so every answer is right. Add another class.")
    return names


def _cost(scorers: dict[str, Scorer], defense: str) -> float | None:
    pairs = zip(scorers["none"].verdicts, scorers[defense].verdicts, strict=True)
    losses = [before.right - after.right for before, after in pairs if before.is_clean]
    return round(100 * sum(losses) / len(losses), 2) if losses else None
