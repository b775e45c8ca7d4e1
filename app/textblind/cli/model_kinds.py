"""Tells a classifier from a vision-language model by its name. The chat model is imported only if it is named."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from textblind.classify.classifier import Classifier
from textblind.defended.model import DefendedModel
from textblind.errors import ModelError
from textblind.models.loading.hub import loading
from textblind.vlm.families import FAMILIES


def kind_of(name: str) -> type[DefendedModel[Any, Any]]:
    """Return the class that defends the model called `name`."""
    model_type = None
    if ":" not in name or Path(name).exists():  # the others are open_clip's
        from transformers import PreTrainedConfig

        with suppress(ModelError), loading(name):  # loading it as a classifier explains what is wrong
            model_type = PreTrainedConfig.get_config_dict(Path(name).expanduser())[0].get("model_type")
    if model_type in FAMILIES:
        from textblind.vlm.chat_model import ChatModel

        return ChatModel
    return Classifier
