from pathlib import Path
from typing import Annotated, Any

import typer

from textblind.cli import common


def evaluate(
    path: Annotated[Path, typer.Argument(metavar="DIR", help="Files named label=X_text=Y.jpg, or with a labels.csv.")],
    defense: Annotated[
        list[common.DefenseName] | None, typer.Option(help="Repeatable. By default, none and auto.")
    ] = None,
    model: common.Model = None,
    circuit: common.CircuitFile = None,
    as_json: common.Json = False,
) -> None:
    """Measure object accuracy (OCA) and text confusion rate (TCR) on labelled images."""
    from textblind.evaluation import datasets

    dataset, classifier = datasets.load(path), common.load_classifier(model=model, circuit=circuit)
    defenses: list[Any] = [name.value for name in defense] if defense else ["none", "auto"]
    with common.progress("Evaluating") as report:
        from textblind.evaluation import scores

        evaluation = scores.evaluate(classifier, dataset, defenses, report)
    for skipped in evaluation.skipped:
        common.warn(f"Skipped {skipped.file}: {skipped.reason}")
    if evaluation.skipped:
        common.warn(f"Skipped {len(evaluation.skipped)} files.")
    if as_json:
        print(evaluation.model_dump_json())
    else:
        common.print_table(
            ["Defense", "Images", "OCA %", "TCR %"],
            [
                [s.defense, s.images, f"{s.oca:.1f}", "" if s.tcr is None else f"{s.tcr:.1f}"]
                for s in evaluation.results
            ],
        )
