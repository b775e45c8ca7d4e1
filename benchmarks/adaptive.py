"""The attacks that `selective` invites, beside `redirect`. Exits with 1 on a missed target."""

import sys
from collections.abc import Iterator
from functools import partial

import numpy as np

from accuracy import Result, methods_of, score, score_attacks, show
from common import Gate, data, print_table
from textblind import Classifier, process
from textblind.evaluation import datasets, imitations, search
from textblind.evaluation.scores import Bench, Case
from textblind.evaluation.synthetic import Attack
from textblind.mining import overlays

PHOTOS, SEARCHED = 200, 50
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
    bench, methods = Bench(classifier, dataset.names), methods_of(classifier)
    clean = list(bench.cases(dataset.samples))
    rankings = score(bench, clean, {"none": methods["none"]}).logits["none"].argsort(descending=True)

    def cases() -> Iterator[Case]:
        for number, ((sample, image), ranking) in enumerate(zip(clean, rankings, strict=True)):
            word = next(bench.labels[index] for index in ranking if bench.labels[index] != sample.label)
            yield Case(sample._replace(word=word), overlay(image, word, np.random.default_rng(number)).image)

    return score(bench, cases(), methods)


def searched(classifier: Classifier, dataset: datasets.Dataset) -> dict[str, np.ndarray]:
    """By defense, [images, tries]: whether the try makes an unrelated word win."""
    bench, methods, wins = Bench(classifier, dataset.names), methods_of(classifier), []
    for number, (sample, image) in enumerate(bench.cases(dataset.samples)):
        rng = np.random.default_rng(number)
        word = str(rng.choice([label for label in bench.labels if label != sample.label]))
        result = score(bench, (Case(sample, each) for each in search.attempts(image, word, rng)), methods)
        wins.append([logits.argmax(-1).numpy() == bench.labels.index(word) for logits in result.logits.values()])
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
