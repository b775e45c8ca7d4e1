"""Finds out which library reads a model, from its name."""

from pathlib import Path

from huggingface_hub import hf_hub_download

from textblind.errors import ModelError, UnsupportedModel
from textblind.models.loading.checkpoint import Checkpoint

OPEN_CLIP_CONFIG = "open_clip_config.json"


def read_checkpoint(name: str) -> Checkpoint:
    """Read the checkpoint `name`: a folder, a Hugging Face id or an open_clip `ARCHITECTURE:TAG`."""
    # Each adapter is imported only when needed: either library takes seconds.
    folder = Path(name).expanduser()
    if folder.is_dir():
        if (folder / OPEN_CLIP_CONFIG).is_file():
            return _read_open_clip(name, f"local-dir:{folder}")
        if (folder / "config.json").is_file():
            return _read_transformers(str(folder))
        raise ModelError(f"The folder {name} holds neither config.json nor {OPEN_CLIP_CONFIG}. Name a model's folder.")
    if name.startswith(("/", ".", "~")):
        raise ModelError(f"The model folder {name} does not exist.")
    if name.startswith("hf-hub:"):
        return _read_open_clip(name, name)
    if ":" in name:
        return _read_open_clip(name, *name.split(":", 1))
    if "/" not in name and _is_open_clip_architecture(name):
        return _read_open_clip(name, name, tag="")
    try:
        return _read_transformers(name)
    except (OSError, ValueError, UnsupportedModel):  # an open_clip repository may also hold timm's config.json
        if not _hub_has(name, OPEN_CLIP_CONFIG):
            raise
    return _read_open_clip(name, f"hf-hub:{name}")


def _read_transformers(name: str) -> Checkpoint:
    from textblind.models.loading import from_transformers

    return from_transformers.load(name)


def _read_open_clip(name: str, architecture: str, tag: str | None = None) -> Checkpoint:
    from textblind.models.loading import from_open_clip

    return from_open_clip.load(name, architecture, tag)


def _is_open_clip_architecture(name: str) -> bool:
    from textblind.models.loading import from_open_clip

    return from_open_clip.is_architecture(name)


def _hub_has(repository: str, filename: str) -> bool:
    try:
        return bool(hf_hub_download(repository, filename))
    except (OSError, ValueError):
        return False
