"""Failures that a user can act on. Each message names the cause and the cure; each class carries its HTTP status."""

import re
from collections.abc import Iterable

from pydantic import ValidationError

PLAIN_WORDS = {  # for pydantic's
    "^Value error, ": "",
    "^Field required": "is missing",
    "^(Input|String|List|Dictionary|Tuple|Value) should": "must",
    "a valid (dictionary.*|object)": "an object of fields",
    "a valid integer.*": "a whole number",
    "a valid boolean.*": "true or false",
    "a valid number.*": "a number",
    "a valid (string|bytes).*": "text",
    "a valid (list|array)": "a list",
    "greater than or equal to": "at least",
    "less than or equal to": "at most",
    " after validation.*": "",
}


class TextblindError(Exception):
    status = 500
    code = "internal_error"

    def __reduce__(self) -> tuple[object, ...]:
        """Make every subclass picklable, whatever its constructor takes, so that errors can cross between processes."""
        return Exception.__new__, (type(self), *self.args)


class InvalidInput(TextblindError):
    status = 422
    code = "invalid_input"


class BrokenImage(InvalidInput):
    code = "broken_image"


class UnreadableFile(InvalidInput):
    def __init__(self, error: OSError) -> None:
        super().__init__(f"The file cannot be read: {error.strerror or error}.")


class NotAnImage(TextblindError):
    status = 415
    code = "not_an_image"


class TooLarge(TextblindError):
    status = 413
    code = "too_large"


class StalledUpload(TextblindError):
    status = 408
    code = "stalled_upload"


class Overloaded(TextblindError):
    status = 429
    code = "overloaded"


class Unavailable(TextblindError):
    status = 503
    code = "unavailable"


class StillLoading(Unavailable):
    def __init__(self) -> None:
        super().__init__("The model is still loading. Try again when /readyz answers 200.")


class OutOfMemory(Unavailable):
    def __init__(self, message: str = "There is not enough memory now. Try again, or send a smaller image.") -> None:
        super().__init__(message)


class Forbidden(TextblindError):
    status = 403
    code = "forbidden"


class Unauthorized(TextblindError):
    status = 401
    code = "unauthorized"


class NotFound(TextblindError):
    status = 404
    code = "not_found"


class Conflict(TextblindError):
    status = 409
    code = "conflict"


class InferenceFailed(TextblindError):
    code = "inference_failed"


class DeviceLost(InferenceFailed):
    """After this every call to the device fails, so a server exits."""


class ModelError(TextblindError):
    code = "model_error"


class UnsupportedModel(ModelError):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(
            f"{name} is not supported: {reason}. Use a CLIP or SigLIP model whose image tower is a plain ViT "
            "with a class token or attention pooling."
        )


class CircuitError(InvalidInput):
    code = "bad_circuit"


def only[T](results: Iterable[T | TextblindError]) -> T:
    """Return the one result, or raise it if it is an error."""
    [result] = results
    if isinstance(result, TextblindError):
        raise result
    return result


def quoted(text: str) -> str:
    """Return a user's text escaped and shortened for a message."""
    return repr(text if len(text) <= 80 else f"{text[:77]}...")


def describe(error: ValidationError) -> str:
    """Return the first few faults on one line. Values are left out: they may be whole images, or secrets."""
    faults = [
        (".".join(str(part) for part in fault["loc"] if part not in ("<list>", "<object>"))[:120], _plain(fault["msg"]))
        for fault in error.errors(include_url=False, include_input=False)[:5]
    ]
    return "; ".join(f"{field}: {message}" if field else message for field, message in faults)


def _plain(message: str) -> str:
    for pattern, plain in PLAIN_WORDS.items():
        message = re.sub(pattern, plain, message)
    return message
