"""What a faster way to run the model costs in accuracy, against fp32. Exits with 1 if one misses the gate.

textblind is judged with its defense. A bare runtime has none, so it is judged against the undefended answers.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import torch
from torch.nn import functional as F

import runtimes
from accuracy import Result, methods_of, result_of, score_sets
from common import Gate, cpu, data
from textblind import Classifier, Settings
from textblind.evaluation import datasets
from textblind.support import process

MOST_LOST = {"rta100": 0.5, "photos/test": 0.5, "products/test": 1.5, "brands": 1.5}  # points
OURS = "compiled", "uncompiled"

Results = dict[str, Result]  # by set


def results_of(classifier: Classifier, sets: Sequence[str]) -> Results:
    return score_sets(classifier, sets, methods_of(classifier))


def reference(sets: Sequence[str], file: Path | None) -> Results:
    """The results in fp32. They take longest, so `file` keeps them for other runs."""
    if file and file.exists():
        return {name: each for name, each in torch.load(file, weights_only=False).items() if name in sets}
    results = results_of(Classifier(settings=Settings(precision="fp32")), sets)
    if file:
        torch.save(results, file)
    return results


def results_of_runtime(name: str, exact: Results) -> Results:
    runtime, results = runtimes.load(name, Settings().model), {}
    for each, theirs in exact.items():
        samples = datasets.load(data() / each).samples
        embeddings = torch.from_numpy(runtime(runtimes.inputs(Settings().model, (sample.file for sample in samples))))
        results[each] = result_of({"none": F.normalize(embeddings)}, samples, theirs.labels, theirs.vectors)
    return results


def compare(title: str, ours: Results, exact: Results, method: str) -> list[Gate]:
    def least_cosine(method: str) -> Gate:
        pairs = ((ours[key].embeddings[method], exact[key].embeddings[method]) for key in ours)
        cosines = torch.cat([F.cosine_similarity(*pair) for pair in pairs])
        count = f"{(cosines < 0.99).sum()} of {len(cosines)} are under"
        return Gate(f"{title}: least cosine of an image, {method} ({count})", cosines.min(), at_least=0.99, digits=4)

    labels = min(F.cosine_similarity(ours[key].vectors, exact[key].vectors).min() for key in ours)
    return [
        *(
            Gate(f"{title}: {name}, fp32 {(oca := exact[name][method].oca):.1f}", ours[name][method].oca, oca - most)
            for name, most in MOST_LOST.items()
            if name in ours
        ),
        *(
            Gate(f"{title}: {name} TCR", ours[name][method].tcr, at_most=tcr + 0.2)
            for name in ours
            if (tcr := exact[name][method].tcr) is not None
        ),
        *map(least_cosine, dict.fromkeys(["none", method])),
        Gate(f"{title}: least cosine of a label", labels, at_least=0.99, digits=4),
    ]


def gates(paths: Sequence[str] = OURS, sets: Sequence[str] = (*MOST_LOST,), file: Path | None = None) -> list[Gate]:
    exact, found = reference(sets, file), []
    for path in paths:
        if path in OURS:
            classifier = Classifier()
            assert path == "uncompiled" or classifier.compile()
            found += compare(
                f"{classifier.model.runtime.precision}, {path}", results_of(classifier, sets), exact, "auto"
            )
        else:
            found += compare(path, results_of_runtime(path, exact), exact, "none")
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=[*OURS, *runtimes.NAMES], help="by default, textblind's own")
    parser.add_argument("--reference", type=Path, help="a file that keeps the results in fp32; made if absent")
    parser.add_argument("--set", action="append", choices=MOST_LOST, help="by default, all")
    options = parser.parse_args()
    process.configure()
    print(f"{Settings().model} on {cpu()}\n")
    sys.exit(not Gate.report(gates(options.only or OURS, options.set or [*MOST_LOST], options.reference)))
