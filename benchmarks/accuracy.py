"""Scores several circuits and defenses on the same images, with one pass of the trunk."""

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
    embeddings: dict[str, torch.Tensor]
    vectors: torch.Tensor  # of the labels

    def __getitem__(self, method: str) -> Score:
        return self.scores[method]

    def confusion(self, method: str) -> float:
        """The percentage of images that the server would report as `text_confusion`."""
        return 100 * (self.logits[method].argmax(-1) != self.logits["none"].argmax(-1)).float().mean().item()


def methods_of(classifier: Classifier, *defenses: str) -> dict[str, Method]:
    """`none`, `redirect`, `auto` and `defenses`, on the classifier's circuit."""
    shield = classifier.shield
    return {name: (shield, classifier.active.defense(name, shield)) for name in ("none", "redirect", "auto", *defenses)}


def score(evaluator: ZeroShot, cases: Iterable[Case], methods: dict[str, Method]) -> Result:
    backbone = evaluator.classifier.model
    layers = {layer for shield, _ in methods.values() for layer in shield.layers}

    @torch.inference_mode()
    def embed(part: list[Case]) -> dict[str, torch.Tensor]:
        trace = backbone.tower.trace(backbone.inputs([case.image for case in part]), layers)
        return {
            name: shield.defend(trace, [defense] * len(part)).embeddings[:, int(defense != "none")].cpu()
            for name, (shield, defense) in methods.items()
        }

    samples, parts = [], []
    for batch in chunked(cases, evaluator.classifier.batch_size):
        samples += [case.sample for case in batch]
        parts += backbone.runtime.in_streams(embed, batch)
    embeddings = {name: torch.cat([part[name] for part in parts]) for name in methods}
    return result_of(embeddings, samples, evaluator.labels, evaluator.vectors)


def result_of(
    embeddings: dict[str, torch.Tensor], samples: list[datasets.Sample], labels: tuple[str, ...], vectors: torch.Tensor
) -> Result:
    logits, scores = {name: rows @ vectors.T for name, rows in embeddings.items()}, {}
    for name, rows in logits.items():
        scorer = Scorer(labels)
        for row, sample in zip(rows, samples, strict=True):
            scorer.add(row, sample)
        scores[name] = scorer.score(name)
    return Result(scores, logits, labels, embeddings, vectors)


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
