"""A checkpoint, loaded by name and made ready to run."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from textblind.errors import ModelError, UnsupportedModel
from textblind.models import int8
from textblind.models.checkpoint import Checkpoint
from textblind.models.dense import Dense
from textblind.models.hub import loading
from textblind.models.runtime import Runtime, fit_threads
from textblind.models.spec import Spec
from textblind.models.tower import Tower
from textblind.models.transfer import upload
from textblind.settings import Settings

OPEN_CLIP_CONFIG = "open_clip_config.json"


class Backbone:
    def __init__(self, name: str, checkpoint: Checkpoint, runtime: Runtime, *, differentiable: bool = False) -> None:
        self.name = name
        self.tower, self.preprocess, self.text, self.logit_scale, self.logit_bias = checkpoint
        self.fingerprint = fingerprint(self.tower)
        self.patch = self.tower.stem.patch
        self.grid = self.preprocess.side // self.patch
        self.runtime = runtime = (
            runtime if differentiable else runtime.quantized(proven=self.fingerprint in int8.PROVEN)
        )
        self.spec = Spec(name, self.preprocess, runtime.exact, self.patch, self.logit_scale, self.logit_bias)
        rows = runtime.batch_size * self.grid**2
        if runtime.int8:
            int8.quantize(self.tower, rows)
        for module in self.tower, self.text.module:
            module.requires_grad_(False).eval().to(runtime.device, runtime.dtype)
        if runtime.packs_weights and not differentiable:
            for layer in self.tower.modules():
                if isinstance(layer, Dense) and not layer.packed:
                    layer.pack(rows)

    @classmethod
    def load(cls, settings: Settings, *, differentiable: bool = False) -> Self:
        """Load `settings.model`: a Hugging Face id, an open_clip `ARCHITECTURE:TAG`, or a folder."""
        runtime = Runtime.choose(settings)
        fit_threads()
        with loading(settings.model):
            checkpoint = _read(settings.model)
        return cls(settings.model, checkpoint, runtime, differentiable=differentiable)

    def fit(self, image: Image.Image) -> Image.Image:
        return self.spec.fit(image)

    def inputs(self, images: Sequence[Image.Image | NDArray[np.uint8]]) -> Tensor:
        """Fitted 8-bit images to the tower's input. They cross to the device as bytes, a quarter of the size."""
        return self.preprocess.normalise(upload([np.asarray(image) for image in images], self.runtime.device))


def fingerprint(tower: Tower) -> str:
    """Names the image tower's weights, the same from either library and in fp32 or bf16."""
    digest = hashlib.sha256()
    for _, tensor in sorted(tower.state_dict().items()):
        digest.update(tensor.to("cpu", torch.bfloat16).contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]


def _read(name: str) -> Checkpoint:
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
    from textblind.models import from_transformers

    return from_transformers.load(name)


def _read_open_clip(name: str, architecture: str, tag: str | None = None) -> Checkpoint:
    from textblind.models import from_open_clip

    return from_open_clip.load(name, architecture, tag)


def _is_open_clip_architecture(name: str) -> bool:
    from textblind.models import from_open_clip

    return from_open_clip.is_architecture(name)


def _hub_has(repository: str, filename: str) -> bool:
    try:
        return bool(hf_hub_download(repository, filename))
    except (OSError, ValueError):
        return False
