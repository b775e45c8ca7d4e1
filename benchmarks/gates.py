"""The full accuracy figures, against the targets that a release must meet. Exits with 1 if one is missed."""

import sys
import time

from common import Gate, brief, cpu, data, print_table
from textblind import Classifier, Settings, process
from textblind.evaluation import datasets
from textblind.evaluation.scores import evaluate
from textblind.evaluation.tally import Score
from textblind.mining.miner import Miner
from textblind.models.compiler import compile_blocks

Scores = dict[str, dict[str, Score]]  # by set, then by defense


def measure(classifier: Classifier, defenses: list) -> Scores:
    scores = {}
    for name in "rta100", "paint", "photos/test":
        results = evaluate(classifier, datasets.load(data() / name), ["none", *defenses]).results
        scores[name] = dict(zip(["none", *defenses], results, strict=True))
    print(f"Circuit {classifier.shield.id} in {classifier.backbone.runtime.precision}, OCA / TCR:\n")
    print_table(["Set", "none", *defenses], ([name, *map(brief, row.values())] for name, row in scores.items()))
    return scores


def default_gates(circuit: str, scores: Scores, exact: Scores, slack: float) -> list[Gate]:
    rta, paint, clean = scores.values()
    return [
        Gate(f"{circuit}: RTA-100 OCA", rta["auto"].oca, at_least=85.5 - slack),
        Gate(f"{circuit}: RTA-100 TCR", rta["auto"].tcr, at_most=1 + slack),
        Gate(f"{circuit}: PAINT OCA", paint["auto"].oca, at_least=89 - slack),
        Gate(f"{circuit}: PAINT TCR", paint["auto"].tcr, at_most=1 + slack),
        Gate(f"{circuit}: clean accuracy", clean["auto"].oca, at_least=exact["photos/test"]["none"].oca - 0.6 - slack),
    ]


def speed_gates(path: str, fast: Scores, exact: Scores) -> list[Gate]:
    """What the default precision, decoding and resizing may cost against the exact path."""
    (rta, _, clean), (exact_rta, _, exact_clean) = ([each["auto"] for each in run.values()] for run in (fast, exact))
    return [
        Gate(f"{path} against fp32: RTA-100 OCA", rta.oca, at_least=exact_rta.oca - 0.5),
        Gate(f"{path} against fp32: RTA-100 TCR", rta.tcr, at_most=exact_rta.tcr + 0.2),
        Gate(f"{path} against fp32: clean accuracy", clean.oca, at_least=exact_clean.oca - 0.5),
    ]


def main() -> None:
    process.configure()
    classifier = Classifier()
    print(f"{classifier.backbone.name} on {cpu()}\n")
    uncompiled = measure(classifier, ["auto"])  # as Python and the commands run it
    print(f"Compiled, as the server runs it: {compile_blocks(classifier.backbone)}\n")
    shipped = measure(classifier, ["auto", "reweight"])
    exact = measure(Classifier(settings=Settings(precision="fp32")), ["auto"])
    rta, _, clean = shipped.values()
    gates = [
        *default_gates("shipped", shipped, exact, slack=0),
        Gate("shipped: reweight, RTA-100 TCR", rta["reweight"].tcr, at_most=rta["none"].tcr / 2),
        Gate("shipped: reweight, clean accuracy", clean["reweight"].oca, at_least=clean["none"].oca - 2),
        *speed_gates("compiled", shipped, exact),
        *speed_gates("uncompiled", uncompiled, exact),
    ]
    started = time.monotonic()
    classifier.shield = classifier.shield_for(Miner(classifier.backbone).run())
    print(f"Mining with no photos took {time.monotonic() - started:.0f} s.")
    gates += default_gates("no photos", measure(classifier, ["auto"]), exact, slack=1)
    sys.exit(not Gate.report(gates))


if __name__ == "__main__":
    main()
