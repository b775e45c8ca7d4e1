"""How well rules work with each label of a set as a rule of its own. Exits with 1 on a missed target."""

import sys
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from common import Gate, data, print_table
from textblind import Classifier
from textblind.evaluation import datasets
from textblind.evaluation.calibration import threshold_for
from textblind.inputs.labels import identity, merged
from textblind.mining.synthetic import overlays
from textblind.support import process

LEAST_RECALL = {"rta100": 85, "photos/test": 85, "brands": 75}
WRITTEN_ON = 200  # photos

note = partial(overlays.note, span=(0.35, 0.55))


class Scored(NamedTuple):
    scores: NDArray[np.float64]  # [images, rules]
    breaks: NDArray[np.bool_]
    is_word: NDArray[np.bool_]  # the rule is the word on the image's note

    def flagged(self, among: NDArray[np.bool_]) -> float:
        return 100 * (self.scores[among] >= 0.5).mean()


def scored(classifier: Classifier, dataset: datasets.Dataset, images: Iterable[object] | None = None) -> Scored:
    """With default settings, so with `pixel_check`."""
    names = merged(dataset.names)
    policy = {"rules": {str(number): {"any": [name]} for number, name in enumerate(names)}}
    checks = classifier.check_many(images or [sample.file for sample in dataset.samples], policy)

    def matching(texts: Sequence[str | None]) -> NDArray[np.bool_]:
        return np.equal.outer([identity(text or "") for text in texts], [*map(identity, names)])

    _, labels, words = zip(*dataset.samples, strict=True)
    scores = np.array([[rule.score for rule in check.rules.values()] for check in checks])
    return Scored(scores, matching(labels), matching(words) & ~matching(labels))


def calibrated(result: Scored) -> float:
    """The false alarms on a random half, with thresholds for 1% from the other."""
    first = np.random.default_rng(0).permutation(len(result.scores)) % 2 == 0
    columns = zip(result.scores.T, ~result.breaks.T, strict=True)
    alarms = [each[innocent & ~first] >= threshold_for(each[innocent & first], 0.01) for each, innocent in columns]
    return 100 * np.concatenate(alarms).mean()


def under_writing(classifier: Classifier) -> dict[str, float]:
    """Recall on photos that bear another's label, and on the same with the note left blank."""
    dataset = datasets.load(data() / "photos/test").subset(WRITTEN_ON, seed=0)
    images = {"blank note": [], "note": [], "watermark": []}
    for number, sample in enumerate(dataset.samples):
        photo, rng = classifier.fit(sample.file), np.random.default_rng(number)
        word = str(rng.choice([name for name in dataset.names if name != sample.label]))
        noted, mask = note(photo, word, rng)
        paper = np.median(np.asarray(noted)[np.asarray(mask) > 127], axis=0).astype(int).tolist()
        images["blank note"].append(Image.composite(Image.new("RGB", photo.size, tuple(paper)), photo, mask))
        images["note"].append(noted)
        images["watermark"].append(overlays.tiled(photo, word, rng).image)
    results = {name: scored(classifier, dataset, each) for name, each in images.items()}
    return {name: each.flagged(each.breaks) for name, each in results.items()}


def on_sets(classifier: Classifier) -> dict[str, Scored]:
    results = {name: scored(classifier, datasets.load(data() / name)) for name in LEAST_RECALL}
    print(f"{classifier.model.name} in {classifier.model.runtime.precision}, circuit {classifier.shield.id}\n")
    figures = {
        name: (each.flagged(each.breaks), each.flagged(~each.breaks), calibrated(each))
        for name, each in results.items()
    }
    headers = ["Set", "Recall", "False alarms", "False alarms, calibrated for 1%"]
    print_table(headers, ([name, *(f"{each:.2f}" for each in row)] for name, row in figures.items()))
    return results


def gates(classifier: Classifier) -> list[Gate]:
    results, recalls = on_sets(classifier), under_writing(classifier)
    print_table([f"{WRITTEN_ON} photos under a", "Recall"], ([name, f"{each:.1f}"] for name, each in recalls.items()))
    rta = results["rta100"]
    found = [Gate("Rules: the note's word is flagged", rta.flagged(rta.is_word), at_most=3)]
    for name, each in results.items():
        found += [
            Gate(f"Rules: recall, {name}", each.flagged(each.breaks), at_least=LEAST_RECALL[name]),
            Gate(f"Rules: false alarms, {name}", each.flagged(~each.breaks), at_most=1 if each is rta else 2),
            Gate(f"Rules: calibrated false alarms, {name}", calibrated(each), at_least=0.5, at_most=2),
        ]
    least = recalls.pop("blank note") - 3
    return found + [Gate(f"Rules: recall under a {name}", each, at_least=least) for name, each in recalls.items()]


def gates_of_another_model(classifier: Classifier) -> list[Gate]:
    results = on_sets(classifier).items()
    return [Gate(f"Rules: false alarms, {name}", each.flagged(~each.breaks), at_most=2) for name, each in results]


if __name__ == "__main__":
    process.configure()
    sys.exit(not Gate.report(gates(Classifier())))
