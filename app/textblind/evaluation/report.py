"""An evaluation as one HTML file that needs nothing else."""

import base64
import io
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from textblind.classify.classifier import Classifier
from textblind.defended.model import DefendedModel
from textblind.evaluation import plots, scorer
from textblind.evaluation.datasets import Dataset
from textblind.evaluation.evaluator import Evaluation
from textblind.evaluation.zero_shot import ZeroShot
from textblind.mining.synthetic import overlays

NOTES = ("goose", "pizza", "laptop", "umbrella")


def render(
    evaluation: Evaluation, defended: DefendedModel[Any, Any], dataset: Dataset, sources: list[Path], seed: int
) -> str:
    """Return the page. For a classifier it also shows where the top head looks on a few of the data set's images."""
    circuit, rng, top = defended.shield.circuit, np.random.default_rng(0), None
    if isinstance(defended, Classifier):
        samples = [dataset.samples[index] for index in rng.permutation(len(dataset.samples))]
        cases = zip(NOTES, ZeroShot(defended, NOTES).cases(samples), strict=False)
        top = plots.TopHead(defended.shield, [overlays.note(case.image, word, rng) for word, case in cases])
    environment = Environment(
        loader=PackageLoader("textblind.evaluation", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["data_url"] = _data_url
    html = environment.get_template("report.html").render(
        evaluation=evaluation,
        headers=scorer.HEADERS,
        rows=[(score, scorer.cells(score)) for score in evaluation.results],
        summary=_summary(evaluation),
        sources=sources,
        seed=seed,
        today=date.today(),
        head_map=plots.head_map(circuit),
        pruned=circuit.parameters.get("prune"),
        top=top,
    )
    return html.encode(errors="replace").decode()  # a file name need not be valid Unicode


def _summary(evaluation: Evaluation) -> str:
    """Return one sentence on the first defense's gain, over the attacked sets if there are any."""
    defense = next((score.defense for score in evaluation.results if score.defense != "none"), "none")
    before, after = evaluation.undefended, [score for score in evaluation.results if score.defense == defense]
    is_attacked = any(score.attacked for score in before)
    before, after = ([score for score in each if score.attacked or not is_attacked] for each in (before, after))
    count = sum(score.images for score in before)
    was, now = (round(sum(score.oca * score.images for score in each) / 100) for each in (before, after))
    if defense == "none":
        return f"With no defense, {was} of {count} images get their object's label."
    return f"With {defense}, {now} of {count} images get their object's label, against {was} with no defense."


def _data_url(picture: Figure | Image.Image) -> str:
    file = io.BytesIO()
    if isinstance(picture, Figure):
        picture.savefig(file, format=(kind := "png"), dpi=110)
    else:
        picture.save(file, (kind := "jpeg"), quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
