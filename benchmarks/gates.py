"""The full accuracy figures, against the targets that a release must meet. Exits with 1 if one is missed."""

import sys
import time
from typing import NamedTuple

from common import cpu, data, print_table
from textblind import Classifier, process
from textblind.evaluation import datasets
from textblind.evaluation.scores import Score, evaluate
from textblind.mining.miner import Miner


class Gate(NamedTuple):
    what: str
    value: float
    at_least: float = 0
    at_most: float = 100

    @property
    def row(self) -> list[str]:
        target = f">= {self.at_least:.1f}" if self.at_least else f"<= {self.at_most:.1f}"
        return [self.what, f"{self.value:.1f}", target, "ok" if self.holds else "MISSED"]

    @property
    def holds(self) -> bool:
        return round(self.at_least, 2) <= self.value <= round(self.at_most, 2)


def measure(classifier: Classifier, defenses: list) -> dict[str, dict[str, Score]]:
    scores = {}
    for name in "rta100", "paint", "photos/test":
        results = evaluate(classifier, datasets.load(data() / name), ["none", *defenses]).results
        scores[name] = dict(zip(["none", *defenses], results, strict=True))
    print(f"Circuit {classifier.shield.id}, OCA / TCR:\n")
    print_table(["Set", "none", *defenses], ([name, *map(cell, row.values())] for name, row in scores.items()))
    return scores


def cell(score: Score) -> str:
    return f"{score.oca:.1f}" if score.tcr is None else f"{score.oca:.1f} / {score.tcr:.1f}"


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
    print_table(["Gate", "Measured", "Target", ""], (gate.row for gate in gates))
    sys.exit(not all(gate.holds for gate in gates))


if __name__ == "__main__":
    main()
