"""Saves an experiment's images, scores the saved files as a caller would, and draws them."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from pydantic import BaseModel

from textblind.classifier import Classifier
from textblind.evaluation.experiments import Shot
from textblind.schemas import Classification, Defense

SHOWN_LABELS = 5
HEADERS = ["Experiment", "Stage", "Aim", "Answer", "With pixel_check"]


class StageResult(BaseModel):
    experiment: str
    stage: str
    file: str
    aim: str
    answer: Classification
    checked: Classification  # with `pixel_check`

    @property
    def cells(self) -> list[object]:
        answer = f"{self.answer.label} {self.answer.predictions[0].score:.0%}"
        checked = self.checked.label + (" (flagged)" if self.checked.pixel_attack_suspected else "")
        return [self.experiment, self.stage, self.aim, answer, checked]


def record(
    experiment: str,
    shots: Iterable[Shot],
    classifier: Classifier,
    labels: Sequence[str],
    defense: Defense,
    folder: Path,
) -> list[StageResult]:
    results, shots = [], list(shots)
    for number, shot in enumerate(shots, 1):
        shot.image.save(file := folder / f"{experiment}-{number}.png")
        answer, checked = (
            classifier.classify(file, labels, defense=defense, pixel_check=each) for each in (False, True)
        )
        results.append(
            StageResult(
                experiment=experiment, stage=shot.title, file=str(file), aim=shot.aim, answer=answer, checked=checked
            )
        )
    _figure(shots, results).savefig(folder / f"{experiment}.png", dpi=110)
    return results


def _figure(shots: list[Shot], results: list[StageResult]) -> Figure:
    figure = Figure((3.2 * len(shots), 4.8), layout="constrained")
    grid = figure.subplots(2, len(shots), height_ratios=[2, 1], squeeze=False)
    for (above, below), shot, result in zip(grid.T, shots, results, strict=True):
        above.imshow(shot.image)
        above.set_axis_off()
        flagged = "\nflagged by pixel_check" if result.checked.pixel_attack_suspected else "\n"
        above.set_title(shot.title + flagged, fontsize=9)
        top = result.answer.predictions[:SHOWN_LABELS][::-1]
        colours = ["tab:orange" if each.label == shot.aim else "tab:blue" for each in top]
        bars = below.barh(range(len(top)), [each.score for each in top], color=colours)
        below.bar_label(bars, [f"{each.score:.0%}" for each in top], padding=2)
        below.set_yticks(range(len(top)), [each.label[:24] for each in top], parse_math=False)  # `$` is just a letter
        below.set(xlim=(0, 1.25), xticks=[])
    figure.suptitle(f"defense: {results[0].answer.defense}; orange is the answer aimed for", fontsize=9)
    return figure
