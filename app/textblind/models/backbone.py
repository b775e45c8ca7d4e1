"""A checkpoint, loaded by name and made ready to run."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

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
        self.fingerprint = fingerprint(self.tower)
        self.depth, self.side, self.patch = self.tower.depth, self.preprocess.side, self.tower.stem.patch
        self.grid = self.side // self.patch
        rows = self.runtime.batch_size * self.grid**2
        # One tower after the other, so that the first's fp32 weights are released before the second's are read.
        may_quantize = settings.precision in ("auto", "int8") and has_int8(self.runtime.device) and not differentiable
        self.runtime = runtime = replace(self.runtime, int8=may_quantize and self._quantize_tower(settings, rows))
        self._place(self.tower)
        text, weights = self.text, self.text.checksum()
        text_in_int8 = runtime.int8 and quantize_if_accurate(
            text.module, weights, partial(int8.text_layers, text.module, rows), text.sample, settings.data_dir
        )
        self._place(text.module)
        # All that decides a text's embedding.
        self.text_id = (name, weights, str(runtime.dtype), text_in_int8 and arithmetic())
        self.spec = Spec(name, self.preprocess, runtime.exact, self.patch, self.logit_scale, self.logit_bias)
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

    def _quantize_tower(self, settings: Settings, rows: int) -> bool:
        """Put the image tower in int8 if that was asked for or passes the check, and return whether it is."""
        tower, layers = self.tower, partial(int8.image_layers, self.tower, rows)
        if settings.precision == "int8":
            int8.swap(tower, layers())
            return True
        return quantize_if_accurate(
            tower, self.fingerprint, layers, lambda: tower(noise(4, self.side)), settings.data_dir
        )

    def _place(self, module: nn.Module) -> None:
        module.requires_grad_(False).eval().to(self.runtime.device, self.runtime.dtype)
        if self.runtime.int8 and self.runtime.dtype == torch.float32:
            # The few floats that remain would keep the whole mapped file in memory.
            for tensor in chain(module.parameters(), module.buffers()):
                tensor.data = tensor.data.clone()


def fingerprint(tower: Tower) -> str:
    """Return a digest of the tower's weights. It is the same from either library, and in fp32 or bf16."""
    digest = hashlib.sha256()
    for _, tensor in sorted(tower.state_dict().items()):
        digest.update(tensor.to("cpu", torch.bfloat16).contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]
