"""The labelled photos that rivals may learn from: textblind's mining photos, clean and with a wrong note."""

from pathlib import Path

import numpy as np
import torch

from textblind import Classifier
from textblind.evaluation import datasets
from textblind.evaluation.zero_shot import ZeroShot
from textblind.mining.synthetic import overlays


class TrainingSet:
    def __init__(self, classifier: Classifier, folder: Path) -> None:
        dataset, rng = datasets.load(folder), np.random.default_rng(0)
        evaluator = ZeroShot(classifier, dataset.names)
        cases = list(evaluator.cases(dataset.samples))
        self.labels, self.vectors = evaluator.labels, evaluator.vectors
        self.clean = [case.image for case in cases]
        self.truths = torch.tensor([self.labels.index(case.sample.label) for case in cases])
        self.words = (self.truths + torch.from_numpy(rng.integers(1, len(self.labels), len(cases)))) % len(self.labels)
        self.written = [
            overlays.note(image, self.labels[w], rng) for image, w in zip(self.clean, self.words, strict=True)
        ]
