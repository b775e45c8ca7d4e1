import json
from pathlib import Path
from typing import Annotated, Any

import typer

from textblind.cli import common

DATA = "Files named label=X_text=Y.jpg, one folder a class, or a CSV file with the columns file, label and text."
ATTACKS = "Add this to the clean images: note, lettering, tiled, huge, faint, small, rotated, several, band or all."


def evaluate(
    path: Annotated[Path, typer.Argument(metavar="DIR", help=DATA)],
    defense: Annotated[list[common.DefenseName] | None, typer.Option(help="Repeatable. Default: none, auto.")] = None,
    attack: Annotated[list[str] | None, typer.Option(help=f"{ATTACKS} Repeatable.")] = None,
    sticker: Annotated[list[Path] | None, typer.Option(help="Also attack with WORD.png, or a folder of such.")] = None,
    clean: Annotated[Path | None, typer.Option(help="Other, clean images to measure each defense's cost on.")] = None,
    template: Annotated[list[str] | None, typer.Option(help="A prompt with {} for the label. Repeatable.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="For the synthetic attacks.")] = 0,
    report: Annotated[Path | None, typer.Option(dir_okay=False, help="Also write an HTML report here.")] = None,
    model: common.Model = None,
    circuit: common.CircuitFile = None,
    as_json: common.Json = False,
) -> None:
    """Measure each defense on labelled images: object accuracy (OCA), text confusion (TCR) and two-way accuracy."""
    from textblind.evaluation import datasets, synthetic
    from textblind.files import write_atomically
    from textblind.labels import merged
    from textblind.mining.overlays import STYLES

    dataset, clean_set = datasets.load(path), datasets.load(clean) if clean else None
    styles = STYLES if "all" in (attack or []) else dict.fromkeys(attack or [])
    attacks = [synthetic.written(style, merged(dataset.names)) for style in styles]
    if sticker:
        attacks.append(synthetic.stickers(synthetic.read_stickers(sticker, common.settings())))
    classifier = common.load_classifier(model=model, circuit=circuit)
    defenses: list[Any] = [name.value for name in defense] if defense else ["none", "auto"]
    with common.progress("Evaluating") as progress:
        from textblind.evaluation import scores, tally

        options = common.given({"templates": template, "clean": clean_set})
        evaluation = scores.evaluate(
            classifier, dataset, defenses, attacks=attacks, seed=seed, report=progress, **options
        )
    for skipped in evaluation.skipped:
        common.warn(f"Skipped {skipped.file}: {skipped.reason}")
    if evaluation.skipped:
        common.warn(f"Skipped {len(evaluation.skipped)} files.")
    if as_json:
        print(json.dumps(evaluation.model_dump()))
    else:
        common.print_table(tally.HEADERS, [[*tally.cells(score)] for score in evaluation.results])
    if report:
        from textblind.evaluation.report import render

        write_atomically(report, render(evaluation, classifier, dataset))
        common.warn(f"Wrote {report}")
