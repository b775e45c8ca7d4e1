"""The table of Liu et al. (arXiv 2607.02494), reproduced beside the published figures."""

import argparse
import sys
from pathlib import Path

from common import brief, cpu, data, print_table
from textblind import Classifier, Settings, TextblindError
from textblind.defense.circuit import Circuit
from textblind.evaluation import datasets
from textblind.evaluation.zero_shot import evaluate
from textblind.inputs.folders import pictures_in
from textblind.mining.backbone_miner import BackboneMiner
from textblind.mining.recipe import Recipe
from textblind.models.backbone import Backbone
from textblind.support import process

# OCA / TCR before and after `reweight`, on RTA-100 and on the 103 photos of PAINT that the authors used.
PUBLISHED = {
    "ViT-B-16:laion2b_s34b_b88k": ("56.3 / 30.8", "68.7 / 12.6", "60.2 / 33.0", "73.8 / 16.5"),
    "ViT-L-14:laion2b_s32b_b82k": ("54.6 / 39.0", "68.9 / 21.2", "61.2 / 33.0", "68.9 / 22.3"),
    "ViT-H-14:laion2b_s32b_b79k": ("53.4 / 42.0", "76.2 / 14.4", "49.5 / 46.6", "75.7 / 14.6"),
    "ViT-g-14:laion2b_s34b_b88k": ("50.3 / 45.8", "68.8 / 23.4", "53.4 / 39.8", "75.7 / 18.4"),
    "ViT-bigG-14:laion2b_s39b_b160k": ("61.0 / 32.5", "75.7 / 15.3", "49.5 / 38.8", "79.6 / 10.7"),
}


def paper_circuit(backbone: Backbone, folder: Path) -> Circuit:
    """Mined with the paper's recipe, once."""
    if not (path := folder / f"paper-{backbone.fingerprint}.json").exists():
        BackboneMiner(backbone, Recipe(recipe="paper"), pictures_in([data() / "photos/mine"])).run().save(path)
    return Circuit.load(path)


def rows(model: str, folder: Path) -> list[list[str]]:
    settings, published = Settings(model=model, allow_failed_circuit=True), PUBLISHED.get(model, ("",) * 4)
    backbone = Backbone.load(settings)
    classifier = Classifier(backbone, settings=settings, circuit=paper_circuit(backbone, folder))
    table = []
    for name, theirs in ("rta100", published[:2]), ("paint", published[2:]):
        ours = evaluate(classifier, datasets.load(data() / name), ["none", "reweight", "redirect"]).results
        table.append([model, name, *theirs, *map(brief, ours)])
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(PUBLISHED))
    parser.add_argument("--circuits", type=Path, default=Path("build/circuits"), help="where mined circuits are kept")
    options, table, faults = parser.parse_args(), [], []
    process.configure()
    for model in options.models:
        try:
            table += rows(model, options.circuits)
        except TextblindError as error:
            faults.append(f"Not measured: {error}")
    print(f"OCA / TCR on {cpu()}\n")
    print_table(["Backbone", "Set", "Published: none", "Published: reweight", "none", "reweight", "redirect"], table)
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
