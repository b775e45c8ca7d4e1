import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from textblind.cli import common

if TYPE_CHECKING:
    from textblind.schemas import Classification

HEADERS = ["File", "Label", "Score", "Text regions", "Undefended, if other", "Pixel attack"]


def classify(
    paths: Annotated[list[Path], typer.Argument(metavar="IMAGE_OR_FOLDER...", exists=True)],
    label: Annotated[list[str] | None, typer.Option(help="A class to choose from. Repeat it for each.")] = None,
    labels_file: Annotated[Path | None, typer.Option(help="A text file with one label a line.")] = None,
    template: Annotated[list[str] | None, typer.Option(help="A prompt with {} for the label. Repeatable.")] = None,
    defense: Annotated[common.DefenseName | None, typer.Option(help="By default, the circuit's choice.")] = None,
    top_k: Annotated[int | None, typer.Option(min=1, help="How many predictions to print with --json.")] = None,
    pixel_check: Annotated[bool, typer.Option("--pixel-check", help="Also look for a gradient attack.")] = False,
    explain: Annotated[
        Path | None, typer.Option(file_okay=False, metavar="DIR", help="Save each image here, with its text marked.")
    ] = None,
    model: common.Model = None,
    circuit: common.CircuitFile = None,
    as_json: common.Json = False,
) -> None:
    """Classify images, with no server. Exits with 1 if any of them fails."""
    from textblind.classify.explanation import overlay
    from textblind.errors import InvalidInput, TextblindError
    from textblind.inputs.folders import pictures_in
    from textblind.inputs.images import decode
    from textblind.inputs.labels import LabelSet
    from textblind.schemas import Failure, Question
    from textblind.support.files import create_new, make_folder, read_lines

    labels, files = (label or []) + (read_lines(labels_file) if labels_file else []), pictures_in(paths)
    if not labels:
        raise InvalidInput("There are no labels. Give them with --label or --labels-file.")
    if not files:
        raise InvalidInput("There are no images in that folder.")
    options = common.given({"templates": template, "defense": defense and defense.value, "top_k": top_k})
    options |= {"pixel_check": pixel_check, "explain": bool(explain)}
    LabelSet.of(Question.parse({"labels": labels, **options}), common.settings())  # before the model's slow load
    if explain:
        make_folder(explain)
    from textblind.classify.classifier import Classifier

    classifier = common.load(Classifier, common.settings(model=model, circuit=circuit))
    rows, failed = list[list[object]](), False
    with common.progress("Classifying") as report:
        for index, (file, result) in enumerate(
            zip(files, classifier.classify_many(files, labels, **options), strict=True)
        ):
            report(f"{index + 1} of {len(files)}", (index + 1) / len(files))
            line = {"file": str(file)}
            if isinstance(result, TextblindError):
                failed = True
                common.warn(f"{file}: {result}")
            else:
                rows += [] if as_json else [_row(file, result)]
                if explain:
                    with create_new(explain / f"{file.stem[:50]}-text.jpg") as target:
                        overlay(decode(file, classifier.settings), result.text).save(
                            target, "JPEG", quality=90, comment=b""
                        )
                    line["overlay"] = str(target.name)
            if as_json:
                body = Failure.of(result) if isinstance(result, TextblindError) else result
                print(json.dumps(line | body.model_dump(mode="json")), flush=True)
    if rows:
        common.print_table(HEADERS[: len(rows[0])], rows)
    raise typer.Exit(failed)


def _row(file: Path, result: "Classification") -> list[object]:
    fooled = result.undefended.label if result.undefended.label != result.label else ""
    attack = [] if result.pixel_attack_suspected is None else ["suspected" if result.pixel_attack_suspected else ""]
    return [file, result.label, f"{result.predictions[0].score:.0%}", len(result.text.boxes), fooled, *attack]
