"""The options with which `classify` and `scan` ask for labels or a policy."""

from pathlib import Path
from typing import Annotated, Any

import typer

from textblind.errors import InvalidInput
from textblind.support.files import read_lines, read_text

PIXEL_CHECK = "Look for a gradient attack in all images, or in none. By default, in those with suspect noise."

Labels = Annotated[list[str] | None, typer.Option(help="A class to choose from. Repeat it for each.")]
LabelsFile = Annotated[
    Path | None,
    typer.Option(help="A text file with one label a line, or a .json or .yaml file with several phrasings for each."),
]
Templates = Annotated[list[str] | None, typer.Option(help="A prompt with {} for the label. Repeatable.")]


def labels(given: list[str], file: Path | None) -> Any:
    """Return the labels as a `Question` takes them. Raises `InvalidInput` if there are none."""
    from textblind.inputs import documents

    if file and file.suffix.lower() in (".json", ".yaml", ".yml"):
        listed = documents.parse(read_text(file))
        if isinstance(listed, dict):
            return {label: [label] for label in given} | listed
        return given + listed if isinstance(listed, list) else listed
    if not (listed := given + (read_lines(file) if file else [])):
        raise InvalidInput("There are no labels. Give them with --label or --labels-file, or give a --policy.")
    return listed
