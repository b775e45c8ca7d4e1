"""Loads from the cache when the Hugging Face hub is down, and explains failures to load."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cachetools.func import ttl_cache
from huggingface_hub import constants, get_session

from textblind.errors import ModelError, TextblindError

PATIENCE = 5  # seconds


@contextmanager
def loading(name: str, kind: str = "model") -> Iterator[None]:
    """Wrap the loading of the model `name`, and turn any failure into a `ModelError`.

    huggingface_hub has no call that goes offline, so its setting is changed for the block. test_offline.py guards that.
    """
    # Left to itself, the hub's client retries for minutes before it turns to its cache.
    cut_off = not (constants.HF_HUB_OFFLINE or Path(name).expanduser().is_dir() or _hub_answers())
    try:
        constants.HF_HUB_OFFLINE |= cut_off
        yield
    except TextblindError:
        raise
    except Exception as error:  # the libraries raise many kinds for a wrong name, no network or a damaged file
        cause = "Hugging Face's hub does not answer. " * cut_off + " ".join(str(error).split())[:400]
        raise ModelError(
            f"Could not load the {kind} {name}. Check the name and the network, or download it and name its folder. "
            f"The cause: {cause}"
        ) from error
    finally:
        constants.HF_HUB_OFFLINE &= not cut_off


@ttl_cache(ttl=3 * PATIENCE)  # a command reads a model's kind, and then the model
def _hub_answers() -> bool:
    try:
        return get_session().head(constants.ENDPOINT, timeout=PATIENCE).status_code < 500
    except Exception:  # the errors are those of whichever HTTP library the hub's client uses
        return False
