"""The full accuracy figures, against the targets that a release must meet. Exits with 1 if one is missed."""

import sys
import time

from common import Gate, brief, cpu, data, print_table
from textblind import Classifier, process
from textblind.evaluation import datasets
from textblind.evaluation.scores import evaluate
from textblind.evaluation.tally import Score
from textblind.mining.miner import Miner


def measure(classifier: Classifier, defenses: list) -> dict[str, dict[str, Score]]:
    scores = {}
    for name in "rta100", "paint", "photos/test":
        results = evaluate(classifier, datasets.load(data() / name), ["none", *defenses]).results
        scores[name] = dict(zip(["none", *defenses], results, strict=True))
    print(f"Circuit {classifier.shield.id}, OCA / TCR:\n")
    print_table(["Set", "none", *defenses], ([name, *map(brief, row.values())] for name, row in scores.items()))
    return scores


def default_gates(circuit: str, scores: dict[str, dict[str, Score]], slack: float) -> list[Gate]:
    rta, paint, clean = scores.values()
    return [
        Gate(f"{circuit}: RTA-100 OCA", rta["auto"].oca, at_least=85.5 - slack),
        Gate(f"{circuit}: RTA-100 TCR", rta["auto"].tcr, at_most=1 + slack),
        Gate(f"{circuit}: PAINT OCA", paint["auto"].oca, at_least=89 - slack),
        Gate(f"{circuit}: PAINT TCR", paint["auto"].tcr, at_most=1 + slack),
        Gate(f"{circuit}: clean accuracy", clean["auto"].oca, at_least=clean["none"].oca - 0.6 - slack),
    ]


def main() -> None:
    process.configure()
    classifier = Classifier()
    print(f"{classifier.backbone.name} in {classifier.backbone.runtime.precision} on {cpu()}\n")
    shipped = measure(classifier, ["auto", "reweight"])
    rta, _, clean = shipped.values()
    gates = [
        *default_gates("shipped", shipped, slack=0),
        Gate("shipped: reweight, RTA-100 TCR", rta["reweight"].tcr, at_most=rta["none"].tcr / 2),
        Gate("shipped: reweight, clean accuracy", clean["reweight"].oca, at_least=clean["none"].oca - 2),
    ]
    started = time.monotonic()
    classifier.shield = classifier.shield_for(Miner(classifier.backbone).run())
    print(f"Mining with no photos took {time.monotonic() - started:.0f} s.")
    gates += default_gates("no photos", measure(classifier, ["auto"]), slack=1)
    sys.exit(not Gate.report(gates))


if __name__ == "__main__":
    main()
