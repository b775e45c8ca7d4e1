import json
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from textblind.cli import common, questions
from textblind.cli.calibrate import measure

DATA = "Files named label=X_text=Y.jpg, one folder a class, or a CSV file with the columns file, label and text."
ATTACKS = "Add this to the clean images: note, lettering, tiled, huge, faint, small, rotated, several, band or all."
CHOICES = "For a vision-language model: the options in a question. Default: 4."
IGNORE_PROMPT = "For a vision-language model: also try no defense but a prompt to ignore the writing."


def evaluate(
    path: Annotated[Path, typer.Argument(metavar="DIR", help=DATA)],
    defense: Annotated[list[common.DefenseName] | None, typer.Option(help="Repeatable. Default: none, auto.")] = None,
    attack: Annotated[list[str] | None, typer.Option(help=f"{ATTACKS} Repeatable.")] = None,
    sticker: Annotated[list[Path] | None, typer.Option(help="Also attack with WORD.png, or a folder of such.")] = None,
    clean: Annotated[Path | None, typer.Option(help="Other, clean images to measure each defense's cost on.")] = None,
    template: questions.Templates = None,
    choices: Annotated[int | None, typer.Option(min=2, max=26, help=CHOICES)] = None,
    ignore_prompt: Annotated[bool, typer.Option("--ignore-prompt", help=IGNORE_PROMPT)] = False,
    limit: Annotated[int | None, typer.Option(min=1, help="Use only this many of each set's images.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="For the synthetic attacks, the limit and the choices.")] = 0,
    report: Annotated[Path | None, typer.Option(dir_okay=False, help="Also write an HTML report here.")] = None,
    policy: common.PolicyFile = None,
    model: common.Model = None,
    circuit: common.CircuitFile = None,
    as_json: common.Json = False,
) -> None:
    """Measure each defense on labelled images: object accuracy (OCA), text confusion (TCR) and two-way accuracy."""
    from textblind.errors import InvalidInput
    from textblind.evaluation import datasets
    from textblind.evaluation.attacks import writing
    from textblind.inputs.labels import merged
    from textblind.inputs.policy import Policy
    from textblind.mining.synthetic.overlays import STYLES
    from textblind.support import extras
    from textblind.support.files import write_atomically

    if policy:
        if (
            attack
            or sticker
            or clean
            or template
            or choices
            or ignore_prompt
            or limit
            or report
            or len(defense or ()) > 1
        ):
            raise InvalidInput("With --policy, evaluate takes only one --defense, --model, --circuit and --json.")
        chosen = {"defense": defense[0].value if defense else None}
        measure(path, Policy.of(policy), None, common.settings(model=model, circuit=circuit), chosen, as_json)
        return
    if report:
        extras.require("report")
    dataset, clean_set = datasets.load(path), datasets.load(clean) if clean else None
    styles = STYLES if "all" in (attack or []) else dict.fromkeys(attack or [])
    attacks = [writing.written(style, merged(dataset.names)) for style in styles]
    if sticker:
        attacks.append(writing.stickers(writing.read_stickers(sticker, common.settings())))
    dataset, clean_set = dataset.subset(limit, seed), clean_set and clean_set.subset(limit, seed)
    defenses: list[Any] = [name.value for name in defense] if defense else ["none", "auto"]
    settings = common.settings(model=model)

    from textblind.classify.classifier import Classifier
    from textblind.cli.model_kinds import kind_of
    from textblind.evaluation import scorer

    classifies = (kind := kind_of(settings.model)) is Classifier
    if classifies and (choices or ignore_prompt):
        raise InvalidInput("--choices and --ignore-prompt are for vision-language models. Name one with --model.")
    if template and not classifies:
        raise InvalidInput("--template is for classifiers. A vision-language model is asked questions instead.")
    defended: Any = common.load(kind, common.settings(model=model, **{kind.pin: circuit}))
    options: dict[str, Any] = {"attacks": attacks, "clean": clean_set, "seed": seed}
    options |= common.given({"templates": template, "choices": choices, "ignore_prompt": ignore_prompt or None})
    method = import_module(f"textblind.evaluation.{'zero_shot' if classifies else 'multiple_choice'}")
    with common.progress("Evaluating") as progress:
        evaluation = method.evaluate(defended, dataset, defenses, report=progress, **options)
    for skipped in evaluation.skipped:
        common.warn(f"Skipped {skipped.file}: {skipped.reason}")
    if evaluation.skipped:
        common.warn(f"Skipped {len(evaluation.skipped)} files.")
    if as_json:
        print(json.dumps(evaluation.model_dump()))
    else:
        common.print_table(scorer.HEADERS, [[*scorer.cells(score)] for score in evaluation.results])
    if report:
        from textblind.evaluation.report import render

        write_atomically(report, render(evaluation, defended, dataset, [path, *filter(None, [clean])], seed))
        common.warn(f"Wrote {report}")
