"""Options, settings and output that the commands share."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from textblind.errors import InvalidInput
from textblind.schemas import DefenseChoice

if TYPE_CHECKING:
    from textblind.defended.model import DefendedModel
    from textblind.settings import Settings

SECONDS_BETWEEN_LINES = 30

DefenseName = StrEnum("DefenseName", get_args(DefenseChoice))  # type: ignore[misc]

Model = Annotated[str | None, typer.Option(help="A Hugging Face id, an open_clip ARCHITECTURE:TAG, or a folder.")]
CircuitFile = Annotated[Path | None, typer.Option("--circuit", help="A circuit file, in place of the active one.")]
Defense = Annotated[DefenseName | None, typer.Option(help="By default, the circuit's choice.")]
PolicyFile = Annotated[Path | None, typer.Option("--policy", help="Check against this policy, in JSON or YAML.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def settings(**options: Any) -> Settings:
    """Return the environment's settings, overridden by the options that are not None."""
    from textblind.inputs.images import share_limit_with_pillow
    from textblind.settings import Settings

    chosen = Settings.read(**given(options))
    share_limit_with_pillow(chosen)
    return chosen


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def check_writable(output: Path) -> None:
    """Raise `InvalidInput` now, and not after a long run, if `output` cannot be written."""
    folder = next(folder for folder in output.absolute().parents if folder.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InvalidInput(f"{output} cannot be written: {folder} is not a folder that you can write to.")


def load[T: DefendedModel[Any, Any]](kind: type[T], chosen: Settings) -> T:
    """Return the model that `chosen` names as a `kind`, showing progress if it must be mined first."""
    with progress("Loading the model") as report:
        return kind(kind.load_model(chosen.model, chosen), settings=chosen, report=report)


@contextmanager
def progress(title: str) -> Iterator[Callable[[str, float | None], None]]:
    """Yield a function that takes a stage's name and the share that is done, if that is known.

    It moves a bar on standard error, or prints a line now and then if that is not a terminal.
    """
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns, console = (*Progress.get_default_columns()[:3], TimeElapsedColumn()), Console(stderr=True)
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    ) as bar:
        handler, log = logging.StreamHandler(sys.stderr), logging.getLogger("textblind")
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        task, printed = bar.add_task(title, total=None), time.monotonic()

        def report(stage: str, done: float | None) -> None:
            nonlocal printed
            bar.update(task, description=f"{title}: {stage}", total=None if done is None else 1, completed=done)
            if not console.is_terminal and time.monotonic() > printed + SECONDS_BETWEEN_LINES:
                printed = time.monotonic()
                warn(f"{title}: {stage}")

        try:
            yield report
        finally:
            log.removeHandler(handler)


def printable(text: object) -> str:
    """Return `text` with control characters, and letters that the terminal cannot encode, escaped."""
    plain = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))
    encoding = sys.stdout.encoding or "utf-8"
    return plain.encode(encoding, "backslashreplace").decode(encoding)


def print_table(headers: list[str], rows: list[list[object]]) -> None:
    from rich.box import SIMPLE_HEAD
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(header, overflow="fold") for header in headers), box=SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 1_000).print(table)


def warn(message: object) -> None:
    print(printable(message), file=sys.stderr)
