import os
import signal
import sys
from typing import Annotated, Any

import typer

from textblind.cli import common


def worker(
    model: common.Model = None,
    check: Annotated[bool, typer.Option("--check", help="Only exit with 0 if a worker on this host is alive.")] = False,
    once_for: Annotated[str | None, typer.Option(hidden=True)] = None,  # fingerprints: load only when a job comes
) -> None:
    """Run mining jobs from the queue at TEXTBLIND_REDIS_URL, for the model and for TEXTBLIND_VLM if it is set."""
    from functools import cache, partial

    from textblind.errors import InvalidInput
    from textblind.jobs.connection import connect
    from textblind.jobs.worker import is_alive_here, work
    from textblind.support import logs

    settings = common.settings(model=model)
    if not settings.redis_url:
        raise InvalidInput("Set TEXTBLIND_REDIS_URL to the server's Redis. A server without one runs its own worker.")
    url = settings.redis_url.get_secret_value()
    connect(url)  # a wrong URL is refused before the model's slow load
    if check:
        raise typer.Exit(not is_alive_here(url))
    # Until RQ takes the signal over. As a container's first process it would otherwise be ignored while loading.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    logs.configure(settings.log_level)
    if once_for:
        os.nice(7)  # a sixth of a busy core. At 19 it would get a seventieth, and a job might never end

    @cache
    def load(name: str) -> partial[Any]:
        from textblind.cli.model_kinds import kind_of  # only now, so that an idle worker need not hold torch

        kind = kind_of(name)
        return partial(kind.miner_type, kind.load_model(name, settings))

    loads = [partial(load, name) for name in (settings.model, settings.vlm) if name]
    fingerprints = once_for.split(",") if once_for else [each().args[0].fingerprint for each in loads]
    work(url, dict(zip(fingerprints, loads, strict=True)), settings, once=bool(once_for))
