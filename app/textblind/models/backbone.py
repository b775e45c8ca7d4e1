"""A checkpoint, loaded by name and made ready to run."""

import hashlib
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from textblind.models.dense import Dense
from textblind.models.loading.checkpoint import Checkpoint
from textblind.models.loading.hub import loading
from textblind.models.loading.sources import read_checkpoint
from textblind.models.runtime import int8
from textblind.models.runtime.device import Runtime, fit_threads
from textblind.models.runtime.transfer import upload
from textblind.models.spec import Spec
from textblind.models.tower import Tower
from textblind.settings import Settings


class Backbone:
    """A CLIP or SigLIP checkpoint on its device, in the precision that `runtime` gives."""

    def __init__(self, name: str, checkpoint: Checkpoint, runtime: Runtime, *, differentiable: bool = False) -> None:
        self.name = name
        self.tower, self.preprocess, self.text, self.logit_scale, self.logit_bias = checkpoint
        self.fingerprint = fingerprint(self.tower)
        self.depth, self.side, self.patch = self.tower.depth, self.preprocess.side, self.tower.stem.patch
        self.grid = self.side // self.patch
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
            checkpoint = read_checkpoint(settings.model)
        return cls(settings.model, checkpoint, runtime, differentiable=differentiable)

    def fit(self, image: Image.Image) -> Image.Image:
        return self.preprocess.fit(image, exact=self.runtime.exact)

    def inputs(self, images: Sequence[Image.Image | NDArray[np.uint8]]) -> Tensor:
        """Return the tower's input for fitted 8-bit images. They go to the device as bytes, a quarter of the size."""
        return self.preprocess.normalise(upload([np.asarray(image) for image in images], self.runtime.device))


def fingerprint(tower: Tower) -> str:
    """Return a digest of the tower's weights. It is the same from either library, and in fp32 or bf16."""
    digest = hashlib.sha256()
    for _, tensor in sorted(tower.state_dict().items()):
        digest.update(tensor.to("cpu", torch.bfloat16).contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]
