"""Loads and mines either kind of model. Only the kind that is asked for is imported."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from textblind.errors import ModelError
from textblind.images import ImageSource
from textblind.mining.miner import Miner
from textblind.mining.progress import Report
from textblind.mining.recipe import Recipe
from textblind.models.backbone import Backbone
from textblind.models.hub import loading
from textblind.settings import Settings
from textblind.vlm.families import FAMILIES

if TYPE_CHECKING:
    from textblind.vlm.miner import VlmMiner
    from textblind.vlm.model import Vlm


def is_vlm(name: str) -> bool:
    """Whether `name` is a checkpoint of one of the vision-language families."""
    if ":" in name and not Path(name).exists():  # open_clip's
        return False
    from transformers import PreTrainedConfig

    try:
        with loading(name):
            return PreTrainedConfig.get_config_dict(Path(name).expanduser())[0].get("model_type") in FAMILIES
    except ModelError:  # loading it as a classifier explains what is wrong
        return False


def load(name: str, settings: Settings, *, vlm: bool) -> "Backbone | Vlm":
    if not vlm:
        return Backbone.load(settings.model_copy(update={"model": name}))
    from textblind.vlm.model import Vlm

    return Vlm.load(name, settings)


def miner(
    model: "Backbone | Vlm", recipe: Recipe, photos: Sequence[ImageSource] | None, limits: Settings, report: Report
) -> "Miner | VlmMiner":
    if isinstance(model, Backbone):
        return Miner(model, recipe, photos, limits=limits, report=report)
    from textblind.vlm.miner import VlmMiner

    return VlmMiner(model, recipe, photos, limits=limits, report=report)
