"""A checkpoint, loaded by name and made ready to run."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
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
from textblind.models.runtime.device import Runtime, has_int8
from textblind.models.runtime.int8_check import arithmetic, quantize_if_accurate
from textblind.models.runtime.noise import noise
from textblind.models.runtime.transfer import upload
from textblind.models.spec import Spec
from textblind.models.tower import Tower
from textblind.settings import Settings


class Backbone:
    """A CLIP or SigLIP checkpoint on its device, in the precision that `settings` and the machine allow."""

    def __init__(self, name: str, checkpoint: Checkpoint, settings: Settings, *, differentiable: bool = False) -> None:
        self.name, self.runtime = name, Runtime.choose(settings)
        self.tower, self.preprocess, self.text, self.logit_scale, self.logit_bias = checkpoint
        self.fingerprint, text_weights = fingerprint(self.tower), self.text.checksum()
        self.depth, self.side, self.patch = self.tower.depth, self.preprocess.side, self.tower.stem.patch
        self.grid = self.side // self.patch
        for module in self.tower, self.text.module:
            module.requires_grad_(False).eval()
        rows, text_in_int8 = self.runtime.batch_size * self.grid**2, False
        if settings.precision in ("auto", "int8") and has_int8(self.runtime.device) and not differentiable:
            text_in_int8 = self._quantize(settings, text_weights, rows)
        runtime = self.runtime
        # All that decides a text's embedding.
        self.text_id = (name, text_weights, str(runtime.dtype), text_in_int8 and arithmetic())
        self.spec = Spec(name, self.preprocess, runtime.exact, self.patch, self.logit_scale, self.logit_bias)
        for module in self.tower, self.text.module:
            module.to(runtime.device, runtime.dtype)
        if runtime.packs_weights and not differentiable:
            for layer in self.tower.modules():
                if isinstance(layer, Dense) and not layer.packed:
                    layer.pack(rows)

    @classmethod
    def load(cls, settings: Settings, *, differentiable: bool = False) -> Self:
        """Load `settings.model`: a Hugging Face id, an open_clip `ARCHITECTURE:TAG`, or a folder."""
        Runtime.choose(settings).set_up()
        with loading(settings.model):
            checkpoint = read_checkpoint(settings.model)
        return cls(settings.model, checkpoint, settings, differentiable=differentiable)

    def fit(self, image: Image.Image) -> Image.Image:
        return self.preprocess.fit(image, exact=self.runtime.exact)

    def inputs(self, images: Sequence[Image.Image | NDArray[np.uint8]]) -> Tensor:
        """Return the tower's input for fitted 8-bit images. They go to the device as bytes, a quarter of the size."""
        return self.preprocess.normalise(upload([np.asarray(image) for image in images], self.runtime.device))

    def _quantize(self, settings: Settings, text_weights: str, rows: int) -> bool:
        """Put each tower in int8 if it passes the check, and return whether the text tower did.

        The image tower skips the check if int8 was asked for.
        """
        tower, text, folder = self.tower, self.text, settings.data_dir / "int8"
        layers = partial(int8.image_layers, tower, rows)
        if settings.precision == "int8":
            int8.swap(tower, layers())
        elif not quantize_if_accurate(tower, self.fingerprint, layers, lambda: tower(noise(4, self.side)), folder):
            return False
        self.runtime = replace(self.runtime, int8=True)
        layers = partial(int8.text_layers, text.module, rows)
        return quantize_if_accurate(text.module, text_weights, layers, text.sample, folder)


def fingerprint(tower: Tower) -> str:
    """Return a digest of the tower's weights. It is the same from either library, and in fp32 or bf16."""
    digest = hashlib.sha256()
    for _, tensor in sorted(tower.state_dict().items()):
        digest.update(tensor.to("cpu", torch.bfloat16).contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]
