"""Decodes an image and scales it for the model. This needs no weights, so any thread or process can do it."""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from textblind.defense.pixel_check import reencoded
from textblind.inputs.images import Decoded, ImageSource, PixelBudget, decoding
from textblind.models.spec import Spec
from textblind.settings import Settings


class PreparedImage(NamedTuple):
    rows: list[NDArray[np.uint8]]  # [side, side, 3]: the image and, for the pixel check, its re-encoded copy
    size: tuple[int, int]  # of the upright image as sent


def fitted(image: ImageSource, spec: Spec, settings: Settings, budget: PixelBudget = nullcontext) -> Decoded:
    """Decode `image` and return it scaled and cropped to the model's input, with its original size."""
    with decoding(image, settings, None if spec.exact else 2 * spec.preprocess.side, budget) as decoded:
        return decoded._replace(image=spec.preprocess.fit(decoded.image, exact=spec.exact))


def prepare(
    image: ImageSource, spec: Spec, settings: Settings, budget: PixelBudget = nullcontext, *, pixel_check: bool = False
) -> PreparedImage:
    """Return the pixels that join a batch. Raises `TextblindError` if the image is unreadable or too large."""
    own, size = fitted(image, spec, settings, budget)
    return PreparedImage(list(map(np.asarray, [own, reencoded(own)] if pixel_check else [own])), size)
