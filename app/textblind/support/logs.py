"""The log of the server and the worker: JSON lines, or plain lines on a terminal."""

import logging
import sys
from contextvars import ContextVar

import structlog
from structlog.typing import EventDict

request_id: ContextVar[str] = ContextVar("request_id", default="")


def configure(level: str) -> None:
    facts = [
        structlog.processors.TimeStamper("iso"),
        structlog.stdlib.add_log_level,
        structlog.stdlib.add_logger_name,
        structlog.stdlib.ExtraAdder(),
        _add_request_id,
        structlog.processors.format_exc_info,  # a plain traceback: richer ones print local variables
    ]
    render = structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(render, foreign_pre_chain=facts))  # type: ignore[arg-type]
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("textblind").setLevel(level.upper())
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # it quotes bytes of the body
    logging.captureWarnings(True)


def _add_request_id(_logger: object, _level: str, event: EventDict) -> EventDict:
    event.pop("color_message", None)  # uvicorn's second copy of the message
    return {**event, "request_id": request_id.get()} if request_id.get() else event
