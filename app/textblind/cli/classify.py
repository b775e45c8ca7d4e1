import json
from pathlib import Path
from typing import Annotated

import typer

from textblind.cli import common


def classify(
    paths: Annotated[list[Path], typer.Argument(metavar="IMAGE_OR_FOLDER...", exists=True)],
    label: Annotated[list[str] | None, typer.Option(help="A class to choose from. Repeat it for each.")] = None,
    labels_file: Annotated[Path | None, typer.Option(help="A text file with one label a line.")] = None,
    template: Annotated[list[str] | None, typer.Option(help="A prompt with {} for the label. Repeatable.")] = None,
    defense: Annotated[common.DefenseName | None, typer.Option(help="By default, the circuit's choice.")] = None,
    top_k: Annotated[int | None, typer.Option(min=1, help="How many predictions to print with --json.")] = None,
    model: common.Model = None,
    circuit: common.CircuitFile = None,
    as_json: common.Json = False,
) -> None:
    """Classify images, with no server. Exits with 1 if any of them fails."""
    from textblind.errors import InvalidInput, TextblindError
    from textblind.files import pictures_in, read_lines
    from textblind.labels import LabelSet
    from textblind.schemas import Failure, Question

    labels, files = (label or []) + (read_lines(labels_file) if labels_file else []), pictures_in(paths)
    if not labels:
        raise InvalidInput("There are no labels. Give them with --label or --labels-file.")
    if not files:
        raise InvalidInput("There are no images in that folder.")
    options = common.given({"templates": template, "defense": defense and defense.value, "top_k": top_k})
    LabelSet.of(Question.parse({"labels": labels, **options}), common.settings())  # before the model's slow load
    classifier, rows, failed = common.load_classifier(model=model, circuit=circuit), list[list[object]](), False
    with common.progress("Classifying") as report:
        for index, (file, result) in enumerate(
            zip(files, classifier.classify_many(files, labels, **options), strict=True)
        ):
            report(f"{index + 1} of {len(files)}", (index + 1) / len(files))
            if isinstance(result, TextblindError):
                failed = True
                common.warn(f"{file}: {result}")
            elif not as_json:
                fooled = result.undefended.label if result.undefended.label != result.label else ""
                rows.append([file, result.label, f"{result.predictions[0].score:.0%}", len(result.text.boxes), fooled])
            if as_json:
                body = Failure.of(result) if isinstance(result, TextblindError) else result
                print(json.dumps({"file": str(file), **body.model_dump(mode="json")}), flush=True)
    if rows:
        common.print_table(["File", "Label", "Score", "Text regions", "Undefended, if other"], rows)
    raise typer.Exit(failed)
