"""The `textblind` command. Each command imports what it needs when it runs, so that `--help` answers at once."""

import sys
from typing import Annotated

import typer

from textblind.cli import attack, calibrate, classify, evaluate, mine, scan, serve, worker
from textblind.support import process

app = typer.Typer(
    help="Zero-shot image classification that is not fooled by writing in the picture.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    serve.serve,
    classify.classify,
    scan.scan,
    calibrate.calibrate,
    mine.mine,
    worker.worker,
    evaluate.evaluate,
    attack.attack,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"textblind {version('textblind')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    process.configure()


def main() -> None:
    from textblind.errors import TextblindError

    try:
        app(prog_name="textblind")
    except TextblindError as error:
        sys.exit(f"Error: {error}")
