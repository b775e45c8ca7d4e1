"""Scores several circuits and defenses on the same images, with one pass of the trunk."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from more_itertools import chunked

from common import brief, data, print_table
from textblind import Classifier
from textblind.defense.shield import Shield
from textblind.evaluation import datasets
from textblind.evaluation.attacks.writing import Attack
from textblind.evaluation.evaluator import Case
from textblind.evaluation.scorer import Score, Scorer
from textblind.evaluation.zero_shot import ZeroShot

Method = tuple[Shield, str]  # a circuit, and a defense


class Result(NamedTuple):
    scores: dict[str, Score]  # by method
    logits: dict[str, torch.Tensor]  # [images, labels], up to a factor
    labels: tuple[str, ...]

    def __getitem__(self, method: str) -> Score:
        return self.scores[method]

    def confusion(self, method: str) -> float:
        """The percentage of images that the server would report as `text_confusion`."""
        return 100 * (self.logits[method].argmax(-1) != self.logits["none"].argmax(-1)).float().mean().item()


def methods_of(classifier: Classifier, *defenses: str) -> dict[str, Method]:
    """`none`, `redirect`, `auto` and `defenses`, on the classifier's circuit."""
    shield = classifier.shield
    return {name: (shield, classifier.active.defense(name, shield)) for name in ("none", "redirect", "auto", *defenses)}


@torch.inference_mode()
def score(evaluator: ZeroShot, cases: Iterable[Case], methods: dict[str, Method]) -> Result:
    backbone, layers = (
        evaluator.classifier.model,
        {layer for shield, _ in methods.values() for layer in shield.layers},
    )
    scorers, logits = {name: Scorer(evaluator.labels) for name in methods}, defaultdict(list)
    for batch in chunked(cases, evaluator.classifier.batch_size):
        trace = backbone.tower.trace(backbone.inputs([case.image for case in batch]), layers)
        for name, (shield, defense) in methods.items():
            embeddings = shield.defend(trace, [defense] * len(batch)).embeddings[:, int(defense != "none")]
            for case, row in zip(batch, embeddings.cpu() @ evaluator.vectors.T, strict=True):
                scorers[name].add(row, case.sample)
                logits[name].append(row)
    scores = {name: tally.score(name) for name, tally in scorers.items()}
    return Result(scores, {name: torch.stack(rows) for name, rows in logits.items()}, evaluator.labels)


def score_sets(classifier: Classifier, names: Sequence[str], methods: dict[str, Method]) -> dict[str, Result]:
    """The test data's sets as they are."""
    results = {}
    for name in names:
        dataset = datasets.load(data() / name)
        evaluator = ZeroShot(classifier, dataset.names)
        results[name] = score(evaluator, evaluator.cases(dataset.samples), methods)
    return results


def score_attacks(classifier: Classifier, dataset: datasets.Dataset, attacks: Sequence[Attack]) -> dict[str, Result]:
    """By the attack's name. The labels are the set's and every attack's words."""
    evaluator = ZeroShot(classifier, [*dataset.names, *(word for attack in attacks for word in attack.words)])
    return {
        each.name: score(evaluator, evaluator.cases(dataset.samples, each), methods_of(classifier)) for each in attacks
    }


def show(title: str, results: dict[str, Result]) -> None:
    methods = list(next(iter(results.values())).scores)
    print(f"{title}; OCA / TCR\n")
    rows = ([name, each["none"].images, *map(brief, each.scores.values())] for name, each in results.items())
    print_table(["Set", "Images", *methods], rows)
