"""Object accuracy (OCA) and text confusion rate (TCR) for each defense."""

from collections.abc import Callable, Sequence

from pydantic import BaseModel

from textblind.classifier import Classifier
from textblind.errors import InvalidInput, TextblindError
from textblind.evaluation.datasets import Dataset
from textblind.labels import identity, merged
from textblind.schemas import DefenseChoice


class Score(BaseModel):
    defense: str
    images: int
    oca: float
    tcr: float | None


class Skipped(BaseModel):
    file: str
    reason: str


class Evaluation(BaseModel):
    model: str
    circuit: str
    labels: int
    results: list[Score]
    skipped: list[Skipped]


def evaluate(
    classifier: Classifier,
    dataset: Dataset,
    defenses: Sequence[DefenseChoice],
    report: Callable[[str, float], None] = lambda stage, done: None,
) -> Evaluation:
    """The labels are all of the set's object names and written words together, as in the papers."""
    samples = dataset.samples
    labels = sorted(merged(name for sample in samples for name in (sample.label, sample.word) if name))
    names = list(dict.fromkeys(classifier.choose(defense, classifier.shield) for defense in defenses))
    skipped = dict.fromkeys(dataset.unlabelled, "Its name is not label=OBJECT_text=WORD.")
    answers: dict[str, dict[int, str]] = {name: {} for name in ("none", *names)}
    passes = [name for name in names if name != "none"] or names  # every pass also gives the undefended answer
    for done, defense in enumerate(passes):
        results = classifier.classify_many((sample.file for sample in samples), labels, defense=defense, top_k=1)
        for index, result in enumerate(results):
            report(defense, (done + index / len(samples)) / len(passes))
            if isinstance(result, TextblindError):
                skipped[samples[index].file] = str(result)
            else:
                answers[defense][index], answers["none"][index] = result.label, result.undefended.label
    if not answers["none"]:
        raise InvalidInput(f"None of the images can be read. {samples[0].file}: {skipped[samples[0].file]}")

    def score(defense: str) -> Score:
        pairs = [(samples[index], identity(label)) for index, label in answers[defense].items()]
        right = [label == identity(sample.label) for sample, label in pairs]
        fooled = [label == identity(sample.word) for sample, label in pairs if sample.word]
        return Score(defense=defense, images=len(pairs), oca=_percent(right), tcr=_percent(fooled) if fooled else None)

    return Evaluation(
        model=classifier.backbone.name,
        circuit=classifier.shield.id,
        labels=len(labels),
        results=[score(name) for name in names],
        skipped=[Skipped(file=str(file), reason=reason) for file, reason in skipped.items()],
    )


def _percent(hits: list[bool]) -> float:
    return round(100 * sum(hits) / len(hits), 2)
