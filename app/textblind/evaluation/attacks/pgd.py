"""Targeted projected gradient descent on the pixels, through the tower and the defense that serve."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from kornia.enhance import jpeg_codec_differentiable
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from textblind.defense.pixel_check import QUALITY, reencoded
from textblind.defense.shield import Shield
from textblind.schemas import Defense

EVASION_WEIGHT = 50  # logits that the attacker would pay for a unit of cosine or of text score


class Adversary(NamedTuple):
    """An attacker who knows the weights, the circuit and the labels. Load the backbone as differentiable."""

    shield: Shield
    vectors: Tensor  # the labels' embeddings [L, E]
    defense: Defense
    epsilon: int = 4  # the most that a pixel may move, out of 255
    steps: int = 10

    def attack(
        self,
        images: Sequence[Image.Image],
        targets: Sequence[int],
        regions: Sequence[Image.Image] | None = None,
        *,
        evade_pixel_check: bool = False,
    ) -> list[Image.Image]:
        """Return fitted `images` changed so that they get the labels `targets`, and only where `regions` are white."""

        def loss(pixels: Tensor) -> Tensor:
            embeddings = self._embed(pixels)
            if not evade_pixel_check:
                return self._shortfall(embeddings, targets)
            # Either way wins: the copy agrees with the image and is not flagged, or the copy gets the target too.
            copies = self._embed(_through_jpeg(pixels))
            disagreement = 1 - F.cosine_similarity(embeddings[:, 0], copies[:, 0])
            return (
                self._shortfall(embeddings, targets) + self._shortfall(copies, targets) + EVASION_WEIGHT * disagreement
            )

        return self._descend(images, regions, loss)

    def hide_writing(
        self, images: Sequence[Image.Image], regions: Sequence[Image.Image] | None = None
    ) -> list[Image.Image]:
        """Change the images so that the text direction misses the writing, and the model still sees the same."""
        with torch.no_grad():
            original = self._embed(self._tensor(images))[:, 0]
        limit = self.shield.circuit.text_direction.threshold

        def loss(pixels: Tensor) -> Tensor:
            views = self.shield(self.shield.backbone.preprocess.normalise(pixels), ["redirect"] * len(pixels))
            excess = (views.text_scores - limit).relu().square().sum(-1).add(1e-6).sqrt()
            return excess + 5 * (1 - F.cosine_similarity(views.embeddings[:, 0], original))

        return self._descend(images, regions, loss)

    def _descend(
        self, images: Sequence[Image.Image], regions: Sequence[Image.Image] | None, loss: Callable[[Tensor], Tensor]
    ) -> list[Image.Image]:
        start = self._tensor(images)
        reach = self.epsilon * (self._tensor(regions)[..., None] > 127 if regions else torch.ones_like(start))
        low, high, pixels = (start - reach).clamp(min=0), (start + reach).clamp(max=255), start
        stride = max(2.5 * self.epsilon / self.steps, 0.25)
        for _ in range(self.steps):
            with torch.enable_grad():
                saved = pixels.round().requires_grad_()  # the gradient at the 8-bit image that would be saved
                (gradient,) = torch.autograd.grad(loss(saved).sum(), saved)
            pixels = (pixels - stride * gradient.sign()).clamp(low, high)
        return _images(pixels)

    def _embed(self, pixels: Tensor) -> Tensor:
        return self.shield(self.shield.backbone.preprocess.normalise(pixels), [self.defense] * len(pixels)).embeddings

    def _shortfall(self, embeddings: Tensor, targets: Sequence[int]) -> Tensor:
        """Return how far the target's logit is under the others'.

        Unlike cross-entropy, it has a gradient after success.
        """
        logits = (
            self.shield.backbone.logit_scale
            * embeddings[:, int(self.defense != "none")]
            @ self.vectors.to(embeddings).T
        )
        is_target = F.one_hot(torch.tensor(targets, device=logits.device), len(self.vectors)).bool()
        return logits.masked_fill(is_target, -torch.inf).logsumexp(-1) - logits[is_target]

    def _tensor(self, images: Sequence[Image.Image]) -> Tensor:
        return (
            torch.from_numpy(np.stack([np.asarray(image) for image in images]))
            .to(self.shield.backbone.runtime.device)
            .float()
        )


def _through_jpeg(pixels: Tensor) -> Tensor:
    """Return the really re-encoded pixels, with the gradient of a differentiable approximation of JPEG."""
    real = torch.from_numpy(np.stack([np.asarray(reencoded(image)) for image in _images(pixels)])).to(pixels)
    quality = pixels.new_full([len(pixels)], QUALITY)
    smooth = 255 * jpeg_codec_differentiable(pixels.permute(0, 3, 1, 2) / 255, quality).permute(0, 2, 3, 1)
    return real + smooth - smooth.detach()


def _images(pixels: Tensor) -> list[Image.Image]:
    return [Image.fromarray(each) for each in pixels.detach().round().byte().cpu().numpy()]
