import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from textblind.cli import common

if TYPE_CHECKING:
    from textblind.evaluation.calibration import RuleFigures
    from textblind.inputs.policy import Policy
    from textblind.settings import Settings

DATA = "A folder for each rule and any others for the rest, or a CSV file with the columns file and label."
HEADERS = ["Rule", "Threshold", "Images that break it", "Recall %", "Other images", "False alarms %"]


def calibrate(
    path: Annotated[Path, typer.Argument(metavar="LABELLED_DIR", help=DATA)],
    policy: Annotated[Path, typer.Option(help="A policy in JSON or YAML.")],
    output: Annotated[Path, typer.Option(dir_okay=False, help="The policy to write, with the new thresholds.")],
    false_alarms: Annotated[float, typer.Option(help="The share of innocent images that each rule may flag.")] = 0.01,
    defense: common.Defense = None,
    pixel_check: Annotated[bool, typer.Option(help="As your requests to /check will have it.")] = True,
    model: common.Model = None,
    circuit: common.CircuitFile = None,
    as_json: common.Json = False,
) -> None:
    """Set a policy's thresholds for a rate of false alarms. Exits with 1 if there are too few images for any rule."""
    from textblind.errors import InvalidInput
    from textblind.inputs.policy import Policy

    if not 0 < false_alarms < 1:
        raise InvalidInput("--false-alarms is a share between 0 and 1. For 1%, write 0.01.")
    common.check_writable(output)
    given, settings = Policy.of(policy), common.settings(model=model, circuit=circuit)
    options = {"defense": defense and defense.value, "pixel_check": pixel_check}
    if not (
        figures := [each for each in measure(path, given, false_alarms, settings, options, as_json) if each.calibrated]
    ):
        raise InvalidInput(f"There are too few images to calibrate any rule, so {output} was not written.")
    for each in figures:
        given.rules[each.rule].threshold = each.threshold
    given.save(output)
    common.warn(f"Wrote {output}. Recall and false alarms are from held-out images, with 95% intervals.")


def measure(
    path: Path, policy: Policy, rate: float | None, settings: Settings, options: dict[str, Any], as_json: bool
) -> list[RuleFigures]:
    """Check the labelled images at `path`, then print and return each rule's figures."""
    import numpy as np

    from textblind.errors import InvalidInput, TextblindError, quoted
    from textblind.evaluation import calibration, examples, scorer

    with common.progress("Reading the labels"):
        broken, other_labels, unlabelled = examples.load(path, policy)
    if other_labels:
        names = ", ".join(f"{quoted(label)} ({count})" for label, count in other_labels.most_common(20))
        common.warn(f"These labels name no rule, so their images count as breaking none: {names}")
    if unlabelled:
        common.warn(f"Skipped {len(unlabelled)} images that are in no label's folder, such as {unlabelled[0]}")
    from textblind.classify.classifier import Classifier
    from textblind.inputs.storage import Contents

    checks, scores = common.load(Classifier, settings).check_many(Contents(broken, settings), policy, **options), {}
    with common.progress("Checking") as report:
        for number, (file, check) in enumerate(zip(broken, checks, strict=True), 1):
            report(f"{number} of {len(broken)}", number / len(broken))
            if isinstance(check, TextblindError):
                common.warn(f"Skipped {file}: {check}")
            else:
                scores[file] = [each.score for each in check.rules.values()]
    if not scores:
        raise InvalidInput("None of the images can be read.")
    figures = [
        calibration.measure(name, column, np.array([name in broken[file] for file in scores]), rule.threshold, rate)
        for (name, rule), column in zip(policy.rules.items(), np.array([*scores.values()]).T, strict=True)
    ]
    if as_json:
        print(json.dumps({"rules": [each.model_dump() for each in figures]}))
        return figures
    rows: list[list[object]] = []
    for each in figures:
        recall = scorer.with_interval(each.recall, each.recall_interval)
        alarms = scorer.with_interval(each.false_alarms, each.false_alarms_interval)
        rows.append([each.rule, f"{each.threshold:.4g}", each.breaking, recall, each.others, alarms])
        for note in each.notes:
            common.warn(f"{each.rule}: {note}")
    common.print_table(HEADERS, rows)
    return figures
