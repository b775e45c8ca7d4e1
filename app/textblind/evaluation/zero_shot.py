"""Evaluates a classifier by its best label."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from numpy.random import Generator
from PIL import Image
from torch import Tensor

from textblind.classify.classifier import Classifier
from textblind.errors import InferenceFailed
from textblind.evaluation.datasets import Dataset
from textblind.evaluation.evaluator import Case, Evaluation, Evaluator, run_evaluation
from textblind.inputs.labels import LabelSet
from textblind.schemas import DEFAULT_TEMPLATE, Defense, DefenseChoice, Question


class ZeroShot(Evaluator):
    def __init__(self, classifier: Classifier, names: Sequence[str], templates: Sequence[str] = (DEFAULT_TEMPLATE,)):
        super().__init__(classifier, names)
        label_set = LabelSet.of(Question.parse({"labels": self.labels, "templates": templates}), classifier.settings)
        self.classifier, self.vectors = classifier, torch.from_numpy(classifier.embedder.embed(label_set))
        self.batch_size = classifier.batch_size

    def load(self, file: Path) -> Image.Image:
        return self.classifier.fit(file)

    @torch.inference_mode()
    def logits(self, batch: Sequence[Case], defenses: Sequence[Defense], rng: Generator) -> Iterator[Tensor]:
        shield = self.classifier.shield
        trace = shield.trace(shield.backbone.inputs([case.image for case in batch]))  # one pass serves every defense
        for defense in defenses:
            embeddings = shield.defend(trace, [defense] * len(batch)).embeddings[:, int(defense != "none")]
            if not embeddings.isfinite().all():
                raise InferenceFailed("The model gave a non-finite result. Try TEXTBLIND_PRECISION=fp32.")
            yield embeddings.cpu() @ self.vectors.T


def evaluate(
    classifier: Classifier,
    dataset: Dataset,
    defenses: Sequence[DefenseChoice],
    templates: Sequence[str] = (DEFAULT_TEMPLATE,),
    **options: Any,
) -> Evaluation:
    """Evaluate `classifier`. The options are `run_evaluation`'s."""
    chosen = list(dict.fromkeys(map(classifier.active.defense, defenses)))
    return run_evaluation(partial(ZeroShot, classifier, templates=templates), dataset, chosen, **options)
