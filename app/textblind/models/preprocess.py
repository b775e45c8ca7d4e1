"""A checkpoint's own way of fitting an image to its input."""

from dataclasses import dataclass
from typing import Literal

import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2 import functional as vision

Window = tuple[float, float, float, float]

LONGEST_EXACT_SIDE = 16_384
LONGEST_QUICK_SIDE = 2_048  # torch needs a copy of the image, and Pillow has a short cut for large ones
VECTORISED = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC  # in torch, which is then three times Pillow's speed


@dataclass(frozen=True)
class Preprocess:
    side: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    resample: Image.Resampling
    shortest: int | None  # scale the shorter side to this and crop the centre; None squashes the whole image
    library: Literal["transformers", "open_clip"]  # they round differently

    def window(self, width: int, height: int) -> Window:
        """Return the part of an image that the model sees: left, top, right, bottom."""
        (across, down), (left, top) = self._layout(width, height)
        right, bottom = left + self.side, top + self.side
        return left * width / across, top * height / down, right * width / across, bottom * height / down

    def fit(self, image: Image.Image, *, exact: bool = False) -> Image.Image:
        """Return the window at the model's size.

        With `exact` the pixels equal the source library's, which is slower.
        """
        scaled, (left, top) = self._layout(*image.size)
        if max(*image.size, *scaled) > (LONGEST_EXACT_SIDE if exact else LONGEST_QUICK_SIDE):
            # Resampling only the window keeps a 1 x 20,000 image from growing to 224 x 4,480,000 on the way.
            return image.resize((self.side, self.side), self.resample, self.window(*image.size), reducing_gap=3)
        in_torch = (self.library == "transformers") if exact else (self.resample in VECTORISED)
        if in_torch:
            image = vision.to_pil_image(vision.resize(vision.pil_to_tensor(image), [*scaled[::-1]], self.resample))
        else:
            image = image.resize(scaled, self.resample)
        return image.crop((left, top, left + self.side, top + self.side))

    def normalise(self, pixels: Tensor) -> Tensor:
        """Convert values from 0 to 255, [B, side, side, 3], to the tower's input."""
        mean, std = torch.tensor([self.mean, self.std]).to(pixels.device, non_blocking=pixels.is_cuda)
        return (pixels / 255 - mean) / std

    def _layout(self, width: int, height: int) -> tuple[tuple[int, int], tuple[int, int]]:
        """Return the size that an image is scaled to, and where the crop starts in it."""
        if self.shortest is None:
            return (self.side, self.side), (0, 0)
        across, down = (int(self.shortest * length / min(width, height)) for length in (width, height))
        halve = (lambda margin: margin // 2) if self.library == "transformers" else (lambda margin: round(margin / 2))
        return (across, down), (halve(across - self.side), halve(down - self.side))
