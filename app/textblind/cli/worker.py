import os
from typing import TYPE_CHECKING, Annotated

import typer

from textblind.cli import common

if TYPE_CHECKING:
    from textblind.models.backbone import Backbone


def worker(
    model: common.Model = None,
    check: Annotated[bool, typer.Option("--check", help="Only exit with 0 if a worker on this host is alive.")] = False,
    once_for: Annotated[str | None, typer.Option(hidden=True)] = None,  # a fingerprint: load only when a job comes
) -> None:
    """Run mining jobs from the queue at TEXTBLIND_REDIS_URL."""
    from functools import cache

    from textblind import logs
    from textblind.errors import InvalidInput
    from textblind.jobs.connection import connect
    from textblind.jobs.worker import is_alive_here, work

    settings = common.settings(model=model)
    if not settings.redis_url:
        raise InvalidInput("Set TEXTBLIND_REDIS_URL to the server's Redis. A server without one runs its own worker.")
    url = settings.redis_url.get_secret_value()
    connect(url)  # a wrong URL is refused before the model's slow load
    if check:
        raise typer.Exit(not is_alive_here(url))
    logs.configure(settings.log_level)
    if once_for:
        os.nice(19)  # beside a server, mining takes the CPU only when serving leaves it

    @cache
    def load() -> "Backbone":
        from textblind.models.backbone import Backbone

        return Backbone.load(settings)

    work(url, once_for or load().fingerprint, load, settings, once=bool(once_for))
