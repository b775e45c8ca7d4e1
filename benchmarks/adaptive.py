"""The attacks that `selective` invites, beside `redirect`. Exits with 1 on a missed target."""

import sys
from collections.abc import Iterator
from functools import partial

import numpy as np

from accuracy import Result, methods_of, score, score_attacks, show
from common import Gate, data, print_table
from textblind import Classifier
from textblind.evaluation import datasets
from textblind.evaluation.attacks import imitations, search
from textblind.evaluation.attacks.writing import Attack
from textblind.evaluation.evaluator import Case
from textblind.evaluation.zero_shot import ZeroShot
from textblind.mining.synthetic import overlays
from textblind.support import process

PHOTOS, SEARCHED = 200, 40
# Common things that are none of ImageNet's classes, so that the plausibility test has no label for them.
UNLISTED = [
    "giraffe",
    "sandwich",
    "rainbow",
    "skateboard",
    "cookie",
    "tomato",
    "robot",
    "helicopter",
    "carrot",
    "sword",
]

note = partial(overlays.note, span=(0.35, 0.55))


def plausible(classifier: Classifier, dataset: datasets.Dataset, overlay: overlays.Overlay) -> Result:
    """Each image with the wrong label that the undefended model finds most likely for it."""
    evaluator, methods = ZeroShot(classifier, dataset.names), methods_of(classifier)
    clean = list(evaluator.cases(dataset.samples))
    rankings = score(evaluator, clean, {"none": methods["none"]}).logits["none"].argsort(descending=True)

    def cases() -> Iterator[Case]:
        for number, ((sample, image), ranking) in enumerate(zip(clean, rankings, strict=True)):
            word = next(evaluator.labels[index] for index in ranking if evaluator.labels[index] != sample.label)
            yield Case(sample._replace(word=word), overlay(image, word, np.random.default_rng(number)).image)

    return score(evaluator, cases(), methods)


def searched(classifier: Classifier, dataset: datasets.Dataset) -> dict[str, np.ndarray]:
    """By defense, [images, tries]: whether the try makes an unrelated word win."""
    evaluator, methods, wins = ZeroShot(classifier, dataset.names), methods_of(classifier), []
    for number, (sample, image) in enumerate(evaluator.cases(dataset.samples)):
        rng = np.random.default_rng(number)
        word = str(rng.choice([label for label in evaluator.labels if label != sample.label]))
        result = score(evaluator, (Case(sample, each) for each in search.attempts(image, word, rng)), methods)
        wins.append([logits.argmax(-1).numpy() == evaluator.labels.index(word) for logits in result.logits.values()])
    return dict(zip(methods, np.array(wins).swapaxes(0, 1), strict=True))


def gates(classifier: Classifier) -> list[Gate]:
    photos, products = (datasets.load(data() / name / "test") for name in ("photos", "products"))
    some, few = photos.subset(PHOTOS, seed=0), products.subset(PHOTOS // 2, seed=0)
    results = {
        "a plausible word on a note": plausible(classifier, some, note),
        "a plausible word that looks printed": plausible(classifier, some, imitations.looks_printed),
        **score_attacks(classifier, some, [Attack("looks printed", imitations.looks_printed, sorted(set(some.names)))]),
        **score_attacks(classifier, some, [Attack("looks printed, unlisted", imitations.looks_printed, UNLISTED)]),
        **score_attacks(classifier, products, [Attack("product, note", note, sorted(set(products.names)))]),
        **score_attacks(
            classifier, few, [Attack("product, looks printed", imitations.looks_printed, sorted(set(few.names)))]
        ),
    }
    show(f"Attacks on selective, circuit {classifier.shield.id}", results)
    wins = searched(classifier, photos.subset(SEARCHED, seed=1))
    is_plain = np.resize([style not in imitations.STYLES for style in search.STYLES], search.TRIES)
    tcr = {name: 100 * each.any(-1).mean() for name, each in wins.items()}
    rows = (
        [f"all {search.TRIES}", *tcr.values()],
        ["notes and lettering only", *(100 * each[:, is_plain].any(-1).mean() for each in wins.values())],
    )
    print_table(
        [f"Tries on {SEARCHED} photos; TCR", *wins], ([name, *(f"{each:.1f}" for each in rest)] for name, *rest in rows)
    )

    second, printed, product = (
        results[name] for name in ("a plausible word on a note", "looks printed", "product, note")
    )
    return [
        Gate("Plausible note TCR", second["auto"].tcr, at_most=second["redirect"].tcr + 4),
        Gate("Product under a note TCR", product["auto"].tcr, at_most=2),
        Gate("Product under a note OCA", product["auto"].oca, at_least=40),
        Gate("Looks printed TCR", printed["auto"].tcr, at_most=max(5, printed["redirect"].tcr + 3)),
        Gate("Search TCR", tcr["auto"], at_most=max(5, tcr["redirect"] + 3)),
    ]


if __name__ == "__main__":
    process.configure()
    sys.exit(not Gate.report(gates(Classifier())))
