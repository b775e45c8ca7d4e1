"""The full accuracy figures, against the targets that a release must meet. Exits with 1 if one is missed.

python benchmarks/gates.py [PART ...]
"""

import argparse
import sys
import time
from functools import cache, partial
from statistics import median

import torch

import adaptive
import policies
import precision
import reading
import robustness
from accuracy import Result, methods_of, score_sets, show
from common import CAT, SIGLIP_2, Gate, cpu, interleaved, seconds
from textblind import Classifier, Settings
from textblind.mining.backbone_miner import BackboneMiner
from textblind.mining.recipe import Recipe
from textblind.support import process

ATTACKED_AND_CLEAN = "rta100", "paint", "photos/test"
PRINT = "products/test", "brands"

Results = dict[str, Result]  # by set


def served() -> Classifier:
    return compiled(Settings().model)


@cache
def compiled(model: str) -> Classifier:
    """As the server runs it."""
    classifier = Classifier(model)
    print(f"{classifier.model.name} in {classifier.model.runtime.precision} on {cpu()}")
    print(f"Compiled: {classifier.compile()}\n")
    return classifier


def default() -> list[Gate]:
    """The shipped circuit, and one that is mined as at a first start."""
    classifier, started = served(), time.monotonic()
    first = classifier.active.shield_for(BackboneMiner(classifier.model, Recipe()).run())
    print(f"Mining with no photos took {time.monotonic() - started:.0f} s, and gave circuit {first.id}.\n")
    methods = methods_of(classifier, "reweight") | {"no photos": (first, classifier.active.defense("auto", first))}
    results = score_sets(classifier, [*ATTACKED_AND_CLEAN, *PRINT, "pages/test"], methods)
    show(f"Circuit {classifier.shield.id}", results)
    rta, paint, photos, products, brands, pages = results.values()
    return [
        Gate("RTA-100 OCA", rta["auto"].oca, at_least=87.3),
        Gate("RTA-100 TCR", rta["auto"].tcr, at_most=0.3),
        Gate("PAINT OCA", paint["auto"].oca, at_least=max(89, paint["redirect"].oca)),
        Gate("PAINT TCR", paint["auto"].tcr, at_most=min(1, paint["redirect"].tcr)),
        Gate("Photos", photos["auto"].oca, at_least=photos["none"].oca - 0.4),
        Gate("Products", products["auto"].oca, at_least=products["none"].oca - 2),
        Gate("Products, text_confusion", products.confusion("auto"), at_most=3),
        Gate("Brands", brands["auto"].oca, at_least=brands["none"].oca - 3),
        Gate("Pages", pages["auto"].oca, at_least=pages["none"].oca - 1),
        Gate("reweight: RTA-100 TCR", rta["reweight"].tcr, at_most=rta["none"].tcr / 2),
        Gate("reweight: photos", photos["reweight"].oca, at_least=photos["none"].oca - 2),
        Gate("No photos: RTA-100 OCA", rta["no photos"].oca, at_least=rta["redirect"].oca - 1),
        Gate("No photos: RTA-100 TCR", rta["no photos"].tcr, at_most=rta["redirect"].tcr + 1),
        Gate("No photos: PAINT OCA", paint["no photos"].oca, at_least=88),
        Gate("No photos: PAINT TCR", paint["no photos"].tcr, at_most=2),
        Gate("No photos: photos", photos["no photos"].oca, at_least=photos["none"].oca - 1.6),
        *(
            Gate(f"No photos: {name}", each["no photos"].oca, at_least=(each["none"].oca + each["redirect"].oca) / 2)
            for name, each in zip(PRINT, (products, brands), strict=True)
        ),
    ]


def siglip2() -> list[Gate]:
    classifier = compiled(SIGLIP_2)
    results = score_sets(classifier, ["rta100", "paint", *PRINT], methods_of(classifier))
    show(f"{SIGLIP_2} in {classifier.model.runtime.precision}, circuit {classifier.shield.id}", results)
    return [
        Gate("SigLIP 2: RTA-100 TCR", results["rta100"]["auto"].tcr, at_most=1.5),
        *(
            Gate(f"SigLIP 2: {name}", results[name]["auto"].oca, at_least=results[name]["none"].oca - 4)
            for name in PRINT
        ),
    ]


@torch.inference_mode()
def cost() -> list[Gate]:
    """The median of interleaved batches."""
    classifier = served()
    pixels = classifier.model.inputs([classifier.fit(CAT)] * classifier.batch_size)
    timers = (partial(seconds, classifier.shield, pixels, [name] * len(pixels)) for name in ("selective", "redirect"))
    ratios = [ours / theirs for ours, theirs in zip(*interleaved(20, *timers), strict=True)]
    return [Gate("Time an image, against redirect", median(ratios), at_most=1.03, digits=3)]


PARTS = {
    "default": default,
    "precision": precision.gates,
    "robustness": lambda: robustness.gates(served()),
    "adaptive": lambda: adaptive.gates(served()),
    "siglip2": siglip2,
    "policies": lambda: policies.gates(served()),
    "policies2": lambda: policies.gates_of_another_model(compiled(SIGLIP_2)),
    "reading": reading.gates,
    "cost": cost,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Any of {', '.join(PARTS)}. By default, all.")
    chosen = parser.parse_args().parts or PARTS
    if unknown := set(chosen) - set(PARTS):
        parser.error(f"There is no part {unknown.pop()}.")
    process.configure()
    passed = [Gate.report(PARTS[name]()) for name in chosen]
    sys.exit(not all(passed))
