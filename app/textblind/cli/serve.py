from typing import Annotated

import typer

from textblind.cli import common


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    model: common.Model = None,
    circuit: common.CircuitFile = None,
) -> None:
    """Run the HTTP server."""
    settings = common.settings(model=model, circuit=circuit)

    from textblind.server.run import run

    run(settings, host, port)
