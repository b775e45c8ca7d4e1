"""Finds out which library reads a model, from its name."""

from importlib import import_module
from pathlib import Path
from types import ModuleType

from huggingface_hub import hf_hub_download

from textblind.errors import ModelError, UnsupportedModel
from textblind.models.loading.checkpoint import Checkpoint

OPEN_CLIP_CONFIG = "open_clip_config.json"


def read_checkpoint(name: str) -> Checkpoint:
    """Read the checkpoint `name`: a folder, a Hugging Face id or an open_clip `ARCHITECTURE:TAG`."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        if (folder / OPEN_CLIP_CONFIG).is_file():
            return _adapter("open_clip").load(name, f"local-dir:{folder}")
        if (folder / "config.json").is_file():
            return _adapter("transformers").load(str(folder))
        raise ModelError(f"The folder {name} holds neither config.json nor {OPEN_CLIP_CONFIG}. Name a model's folder.")
    if name.startswith(("/", ".", "~")):
        raise ModelError(f"The model folder {name} does not exist.")
    if name.startswith("hf-hub:"):
        return _adapter("open_clip").load(name, name)
    if ":" in name:
        return _adapter("open_clip").load(name, *name.split(":", 1))
    if "/" not in name and _adapter("open_clip").is_architecture(name):
        return _adapter("open_clip").load(name, name, tag="")
    try:
        return _adapter("transformers").load(name)
    except OSError, ValueError, UnsupportedModel:  # an open_clip repository may also hold timm's config.json
        if not _hub_has(name, OPEN_CLIP_CONFIG):
            raise
    return _adapter("open_clip").load(name, f"hf-hub:{name}")


def _adapter(library: str) -> ModuleType:
    """Import the adapter for `library`. That takes seconds, so only the one that is needed is imported."""
    return import_module(f"textblind.models.loading.from_{library}")


def _hub_has(repository: str, filename: str) -> bool:
    try:
        return bool(hf_hub_download(repository, filename))
    except OSError, ValueError:
        return False
