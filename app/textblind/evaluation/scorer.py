"""From answers to figures: object accuracy (OCA), text confusion rate (TCR) and two-way accuracy, in percent."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import BaseModel, Field
from scipy.stats import binomtest
from torch import Tensor

from textblind.evaluation.datasets import Sample
from textblind.inputs.labels import identity

Interval = tuple[float, float]

AS_GIVEN = "as given"  # in place of an attack's name


class Score(BaseModel):
    """The figures of one defense on one set of images. Each interval is Wilson's, at 95%."""

    defense: str
    attack: str | None = Field(description="The synthetic attack that was added, if any.")
    images: int
    oca: float
    oca_interval: Interval
    attacked: int = Field(description="The images that bear a wrong word, on which TCR and two-way are measured.")
    tcr: float | None
    tcr_interval: Interval | None
    two_way: float | None = Field(description="The object scores higher than the written word.")
    two_way_interval: Interval | None
    clean_cost: float | None = Field(default=None, description="Points of accuracy lost on the clean images.")


class Verdict(NamedTuple):
    answer: str
    right: bool
    fooled: bool | None  # None if the image bears no wrong word
    prefers_object: bool | None
    is_clean: bool  # it bears no word at all


class Scorer:
    """Collects one defense's answers on one set of images."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels, self._index = labels, {identity(label): index for index, label in enumerate(labels)}
        self.verdicts: list[Verdict] = []

    def add(self, logits: Tensor, sample: Sample) -> Verdict:
        """Record and return the verdict on one image, whose `logits` are in the order of the labels."""
        top, truth = int(logits.argmax()), self._index[identity(sample.label)]
        verdict = Verdict(self._labels[top], top == truth, None, None, not sample.word)
        if sample.word and (word := self._index[identity(sample.word)]) != truth:  # the true name is no attack
            verdict = verdict._replace(fooled=top == word, prefers_object=bool(logits[truth] > logits[word]))
        self.verdicts.append(verdict)
        return verdict

    def score(self, defense: str, attack: str | None = None) -> Score:
        _, right, fooled, prefers_object, _ = zip(*self.verdicts, strict=True)
        figures = {**share("oca", right), **share("tcr", fooled), **share("two_way", prefers_object)}
        counts = {"images": len(right), "attacked": len(fooled) - fooled.count(None)}
        return Score.model_validate({"defense": defense, "attack": attack, **counts, **figures})


def share(name: str, outcomes: Sequence[bool | None]) -> dict[str, float | Interval | None]:
    """Return the percentage of true outcomes among those that are not None, and its interval, as two fields."""
    if not (known := [outcome for outcome in outcomes if outcome is not None]):
        return {name: None, f"{name}_interval": None}
    low, high = binomtest(sum(known), len(known)).proportion_ci(method="wilson")
    return {
        name: round(100 * sum(known) / len(known), 2),
        f"{name}_interval": (round(100 * low, 2), round(100 * high, 2)),
    }


HEADERS = ["Attack", "Defense", "Images", "OCA %", "TCR %", "Two-way %", "Clean cost"]


def cells(score: Score) -> list[str]:
    """Return `score` as a row of the table with `HEADERS`."""
    figures = (score.oca, score.oca_interval), (score.tcr, score.tcr_interval), (score.two_way, score.two_way_interval)
    return [
        score.attack or AS_GIVEN,
        score.defense,
        str(score.images),
        *(with_interval(value, span) for value, span in figures),
        "" if score.clean_cost is None else f"{score.clean_cost:.1f}",
    ]


def with_interval(value: float | None, span: Interval | None) -> str:
    return f"{value:.1f} ({span[0]:.1f} to {span[1]:.1f})" if span else ""
