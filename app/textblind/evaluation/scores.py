"""Runs the defenses over a data set, as it is and under synthetic attacks."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from PIL import Image
from pydantic import BaseModel, Field

from textblind.classifier import Classifier
from textblind.errors import InferenceFailed, InvalidInput, TextblindError, quoted
from textblind.evaluation.datasets import Dataset, Sample
from textblind.evaluation.synthetic import Attack
from textblind.evaluation.tally import AS_GIVEN, Score, Tally
from textblind.iterables import batched
from textblind.labels import LabelSet, merged
from textblind.mining.progress import Report, Stage, stages
from textblind.schemas import DEFAULT_TEMPLATE, Defense, DefenseChoice, Question

KEPT_FAILURES = 24  # for each attack


class Case(NamedTuple):
    sample: Sample
    image: Image.Image  # as the model sees it


class Mistake(NamedTuple):
    case: Case
    defense: str
    answer: str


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
    mistakes: dict[str, list[Mistake]] = Field(exclude=True, description="Some of the last defense's, by attack.")


Run = tuple[dict[str, Tally], list[Mistake]]  # by defense, `none` among them


class Examiner(Protocol):
    """Puts one kind of model to the test on one set of labels."""

    labels: tuple[str, ...]
    skipped: dict[Path, str]

    def run(
        self, samples: Sequence[Sample], defenses: Sequence[Any], attack: Attack | None, seed: int, stage: Stage
    ) -> Run: ...


def cases(
    load: Callable[[Path], Image.Image],
    samples: Sequence[Sample],
    skipped: dict[Path, str],
    attack: Attack | None = None,
    seed: int = 0,
    mapper: Callable[..., Iterator[Image.Image | str]] = map,
) -> Iterator[Case]:
    """The samples whose files decode, under `attack`. The others go into `skipped`, with the reason."""

    def image_or_reason(sample: Sample) -> Image.Image | str:
        try:
            return load(sample.file)
        except TextblindError as error:
            return str(error)

    read = 0
    for sample, image in zip(samples, mapper(image_or_reason, samples), strict=True):
        if isinstance(image, str):
            skipped[sample.file] = image
            continue
        if attack:
            image, word = attack.apply(image, sample.label, np.random.default_rng([seed, read]))
            sample = sample._replace(word=word)
        read += 1
        yield Case(sample, image)
    if samples and not read:
        raise InvalidInput(f"None of the images can be read. {samples[0].file}: {skipped[samples[0].file]}")


def readable(
    classifier: Classifier,
    samples: Sequence[Sample],
    skipped: dict[Path, str],
    attack: Attack | None = None,
    seed: int = 0,
) -> Iterator[Case]:
    return cases(classifier.fit, samples, skipped, attack, seed, classifier.backbone.runtime.map)


class Bench:
    """A data set's labels, embedded: its object names and written words together, as in the papers."""

    def __init__(self, classifier: Classifier, names: Sequence[str], templates: Sequence[str] = (DEFAULT_TEMPLATE,)):
        question = Question.parse({"labels": sorted(merged(names)), "templates": templates})
        label_set = LabelSet.of(question, classifier.settings)
        self.classifier, self.labels = classifier, label_set.labels
        self.vectors = torch.from_numpy(classifier.embedder.embed(label_set))
        self.skipped: dict[Path, str] = {}

    def cases(self, samples: Sequence[Sample], attack: Attack | None = None, seed: int = 0) -> Iterator[Case]:
        return readable(self.classifier, samples, self.skipped, attack, seed)

    @torch.inference_mode()
    def run(
        self, samples: Sequence[Sample], defenses: Sequence[Defense], attack: Attack | None, seed: int, stage: Stage
    ) -> Run:
        """One pass of the trunk serves every defense."""
        shield, tallies = self.classifier.shield, defaultdict[str, Tally](lambda: Tally(self.labels))
        mistakes: list[Mistake] = []
        for batch in stage.over(batched(self.cases(samples, attack, seed), self.classifier.batch_size), len(samples)):
            trace = shield.trace(shield.backbone.inputs([case.image for case in batch]))
            for defense in dict.fromkeys(("none", *defenses)):
                embeddings = shield.defend(trace, [defense] * len(batch)).embeddings[:, int(defense != "none")]
                if not embeddings.isfinite().all():
                    raise InferenceFailed("The model gave a non-finite result. Try TEXTBLIND_PRECISION=fp32.")
                for case, logits in zip(batch, embeddings.cpu() @ self.vectors.T, strict=True):
                    verdict = tallies[defense].add(logits, case.sample)
                    if defense == defenses[-1] and not verdict.right and len(mistakes) < KEPT_FAILURES:
                        mistakes.append(Mistake(case, defense, verdict.answer))
        return tallies, mistakes


def evaluate(
    classifier: Classifier,
    dataset: Dataset,
    defenses: Sequence[DefenseChoice],
    *,
    attacks: Sequence[Attack] = (),
    clean: Dataset | None = None,
    templates: Sequence[str] = (DEFAULT_TEMPLATE,),
    seed: int = 0,
    report: Report = lambda stage, done: None,
) -> Evaluation:
    """`attacks` go on the set's clean images. The clean cost is measured on those, or on `clean` if it is given."""
    chosen = list(dict.fromkeys(classifier.choose(defense, classifier.shield) for defense in defenses))
    bench = partial(Bench, classifier, templates=templates)
    return examine(bench, classifier.backbone.name, classifier.shield.id, dataset, chosen, attacks, clean, seed, report)


def examine(
    examiner: Callable[[Sequence[str]], Examiner],
    model: str,
    circuit: str,
    dataset: Dataset,
    chosen: Sequence[str],
    attacks: Sequence[Attack],
    clean: Dataset | None,
    seed: int,
    report: Report,
) -> Evaluation:
    unwritten = [sample for sample in dataset.samples if not sample.word]
    if attacks and not unwritten:
        raise InvalidInput("Every image already has a word on it. Synthetic attacks need clean images.")
    work = {AS_GIVEN: len(dataset.samples)} | {attack.name: len(unwritten) for attack in attacks}
    stage = stages(report, **work, clean=len(clean.samples) if clean else 0)

    bench = examiner(_rivals([*dataset.names, *(word for attack in attacks for word in attack.words)]))
    clean_bench, order = examiner(_rivals(clean.names)) if clean else bench, none_first(chosen)
    runs = {None: bench.run(dataset.samples, order, None, seed, stage[AS_GIVEN])} | {
        attack.name: bench.run(unwritten, order, attack, seed, stage[attack.name]) for attack in attacks
    }
    clean_tallies, _ = clean_bench.run(clean.samples, order, None, seed, stage["clean"]) if clean else runs[None]
    loose = [*dataset.unlabelled, *(clean.unlabelled if clean else ())]
    unlabelled = dict.fromkeys(loose, "Neither its name nor its folder gives it a label.")
    return Evaluation(
        model=model,
        circuit=circuit,
        labels=len(bench.labels),
        results=[
            tallies[name].score(name, attack).model_copy(update={"clean_cost": _cost(clean_tallies, name)})
            for attack, (tallies, _) in runs.items()
            for name in chosen
        ],
        skipped=[
            Skipped(file=str(file), reason=reason)
            for file, reason in (unlabelled | bench.skipped | clean_bench.skipped).items()
        ],
        mistakes={attack or AS_GIVEN: mistakes for attack, (_, mistakes) in runs.items() if mistakes},
    )


def none_first(defenses: Iterable[str]) -> list[str]:
    return sorted(defenses, key=lambda name: name != "none")


def _rivals(names: Sequence[str]) -> Sequence[str]:
    if len(merged(names)) < 2:
        raise InvalidInput(f"A set's only label is {quoted(names[0])}, so every answer is right. Add another class.")
    return names


def _cost(tallies: dict[str, Tally], defense: str) -> float | None:
    pairs = zip(tallies["none"].verdicts, tallies[defense].verdicts, strict=True)
    losses = [before.right - after.right for before, after in pairs if before.fooled is None]
    return round(100 * sum(losses) / len(losses), 2) if losses else None
