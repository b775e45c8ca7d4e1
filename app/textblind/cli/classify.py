import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from textblind.cli import common, questions
from textblind.errors import InvalidInput, TextblindError
from textblind.schemas import Check, Classification, Failure, Question
from textblind.support.files import create_new, make_folder

HEADERS = ["File", "Label", "Score", "Text regions", "Undefended, if other", "Pixel attack"]
CHECK_HEADERS = ["File", "Flags", "Only in writing", "Pixel attack"]


def classify(
    paths: Annotated[list[Path], typer.Argument(metavar="IMAGE_OR_FOLDER...", exists=True)],
    label: questions.Labels = None,
    labels_file: questions.LabelsFile = None,
    policy: common.PolicyFile = None,
    template: questions.Templates = None,
    defense: common.Defense = None,
    top_k: Annotated[int | None, typer.Option(min=1, help="How many predictions to print with --json.")] = None,
    pixel_check: Annotated[bool | None, typer.Option(help=f"{questions.PIXEL_CHECK} On with --policy.")] = None,
    explain: Annotated[
        Path | None, typer.Option(file_okay=False, metavar="DIR", help="Save each image here, with its text marked.")
    ] = None,
    model: common.Model = None,
    circuit: common.CircuitFile = None,
    as_json: common.Json = False,
) -> None:
    """Classify images, or check them against a policy, with no server. Exits with 1 if any of them fails."""
    from textblind.classify.explanation import overlay
    from textblind.inputs.folders import pictures_in
    from textblind.inputs.images import decode
    from textblind.inputs.labels import LabelSet
    from textblind.inputs.policy import Policy

    if policy and (label or labels_file or template or top_k):
        raise InvalidInput(
            "--policy takes the place of labels. Leave out --label, --labels-file, --template and --top-k."
        )
    options = common.given(
        {"templates": template, "defense": defense and defense.value, "top_k": top_k, "pixel_check": pixel_check}
    )
    options |= {"explain": True} if explain else {}
    # Checked now, before the model's slow load.
    rules, labels = policy and Policy.of(policy), [] if policy else questions.labels(label or [], labels_file)
    if not rules:
        LabelSet.of(Question.parse({"labels": labels, **options}), common.settings())
    with common.progress("Looking for images"):
        files = pictures_in(paths)
    if not files:
        raise InvalidInput("There are no images in that folder.")
    if explain:
        make_folder(explain)
    from textblind.classify.classifier import Classifier

    classifier = common.load(Classifier, common.settings(model=model, circuit=circuit))
    results: Iterable[Check | Classification | TextblindError]
    results = (
        classifier.check_many(files, rules, **options) if rules else classifier.classify_many(files, labels, **options)
    )
    rows, failed = list[list[object]](), False
    with common.progress("Classifying") as report:
        for index, (file, result) in enumerate(zip(files, results, strict=True)):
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
        all_checked = bool(rules) if pixel_check is None else pixel_check
        shown = slice(None if all_checked or any(row[-1] for row in rows) else -1)
        common.print_table((CHECK_HEADERS if rules else HEADERS)[shown], [row[shown] for row in rows])
    raise typer.Exit(failed)


def _row(file: Path, result: Classification | Check) -> list[object]:
    attack = "suspected" if result.pixel_attack_suspected else ""
    if isinstance(result, Check):
        flags = ", ".join(f"{name} {result.rules[name].score:.0%}" for name in result.flags)
        return [file, flags, ", ".join(result.written), attack]
    fooled = result.undefended.label if result.undefended.label != result.label else ""
    return [file, result.label, f"{result.predictions[0].score:.0%}", len(result.text.boxes), fooled, attack]
