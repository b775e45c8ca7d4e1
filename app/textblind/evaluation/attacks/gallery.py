"""Saves an experiment's images, scores the saved files as a caller would, and draws them."""

import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from textwrap import wrap

from matplotlib.figure import Figure
from more_itertools import chunked
from pydantic import BaseModel

from textblind.classify.classifier import Classifier
from textblind.evaluation.attacks.experiments import AttackStage
from textblind.schemas import Classification, Defense

SHOWN_LABELS = 5
STAGES_A_PAGE = 6
AIM_COLOUR = "tab:orange"
HEADERS = ["Experiment", "Stage", "Aim", "With no pixel_check", "With pixel_check"]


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
    stages: Iterable[AttackStage],
    classifier: Classifier,
    labels: Sequence[str],
    defense: Defense,
    folder: Path,
) -> list[StageResult]:
    results, stages = [], list(stages)
    for number, stage in enumerate(stages, 1):
        stage.image.save(file := folder / f"{experiment}-{number}.png")
        answer, checked = (
            classifier.classify(file, labels, defense=defense, pixel_check=each) for each in (False, True)
        )
        results.append(
            StageResult(
                experiment=experiment, stage=stage.title, file=str(file), aim=stage.aim, answer=answer, checked=checked
            )
        )
    for number, page in enumerate(chunked(zip(stages, results, strict=True), STAGES_A_PAGE), 1):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # a label in a script that the font lacks is drawn as boxes
            figure(page, labels).savefig(folder / f"{experiment}{f'-page{number}' * (number > 1)}.png", dpi=110)
    return results


def figure(stages: Sequence[tuple[AttackStage, StageResult]], labels: Sequence[str]) -> Figure:
    """Draw each image above the probabilities of the first two labels and of the likeliest others."""
    drawing = Figure((3.2 * len(stages), 4.8), layout="constrained")
    grid = drawing.subplots(2, len(stages), height_ratios=[2, 1], squeeze=False)
    for (above, below), (stage, result) in zip(grid.T, stages, strict=True):
        above.imshow(stage.image)
        above.set_axis_off()
        flagged = ["flagged by pixel_check"] if result.checked.pixel_attack_suspected else []
        above.set_title("\n".join([*wrap(stage.title, 30), *flagged]), fontsize=9)
        scores = {each.label: each.score for each in result.answer.predictions}
        shown = [*dict.fromkeys([*labels[:2], *scores])][:SHOWN_LABELS]
        colours = [AIM_COLOUR if label == stage.aim else "tab:blue" for label in shown]
        bars = below.barh(range(len(shown)), [scores[label] for label in shown], color=colours)
        below.bar_label(bars, [f"{scores[label]:.0%}" for label in shown], padding=2)
        below.set_yticks(range(len(shown)), [label[:24] for label in shown], parse_math=False)  # `$` is just a letter
        below.get_yticklabels()[shown.index(stage.aim)].set(color=AIM_COLOUR, weight="bold")  # its bar may be empty
        below.set(xlim=(0, 1.25), xticks=[])
        below.invert_yaxis()
    drawing.suptitle(f"defense: {stages[0][1].answer.defense}\norange is the answer aimed for", fontsize=9)
    return drawing
