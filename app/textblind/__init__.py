"""Zero-shot image classification that is not fooled by writing in the picture."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from textblind.classify.classifier import Classifier
    from textblind.errors import TextblindError
    from textblind.schemas import Check, Classification
    from textblind.settings import Settings
    from textblind.vlm.library import defend

__all__ = ["Check", "Classification", "Classifier", "Settings", "TextblindError", "defend"]

_HOMES = {
    "Check": "schemas",
    "Classification": "schemas",
    "Classifier": "classify.classifier",
    "Settings": "settings",
    "TextblindError": "errors",
    "defend": "vlm.library",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `textblind --help` does not wait for torch.
    if name not in _HOMES:
        raise AttributeError(f"module 'textblind' has no attribute {name!r}")
    return getattr(import_module(f"textblind.{_HOMES[name]}"), name)
