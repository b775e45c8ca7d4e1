"""An evaluation as one HTML file that needs nothing else."""

import base64
import io
from itertools import islice

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from textblind.classifier import Classifier
from textblind.defense.circuit import Circuit
from textblind.evaluation import plots, tally
from textblind.evaluation.datasets import Dataset
from textblind.evaluation.scores import Evaluation, readable
from textblind.mining import overlays

NOTES = ("goose", "pizza", "laptop", "umbrella")


def render(evaluation: Evaluation, classifier: Classifier, dataset: Dataset) -> str:
    rng = np.random.default_rng(0)
    samples = [dataset.samples[index] for index in rng.permutation(len(dataset.samples))]
    cases = islice(readable(classifier, samples, skipped={}), len(NOTES))
    written = [overlays.note(case.image, word, rng) for case, word in zip(cases, NOTES, strict=False)]
    return page(evaluation, classifier.shield.circuit, plots.TopHead(classifier.shield, written))


def page(evaluation: Evaluation, circuit: Circuit, top: plots.TopHead | None = None) -> str:
    environment = Environment(
        loader=PackageLoader("textblind.evaluation", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["data_url"] = _data_url
    html = environment.get_template("report.html").render(
        evaluation=evaluation,
        headers=tally.HEADERS,
        rows=map(tally.cells, evaluation.results),
        head_map=plots.head_map(circuit),
        pruned=circuit.parameters.get("prune"),
        top=top,
    )
    return html.encode(errors="replace").decode()  # a file name need not be valid Unicode


def _data_url(picture: Figure | Image.Image) -> str:
    file = io.BytesIO()
    if isinstance(picture, Figure):
        picture.savefig(file, format=(kind := "png"), dpi=110)
    else:
        picture.save(file, (kind := "jpeg"), quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
