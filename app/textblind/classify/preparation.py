"""Decodes an image and scales it for the model. This needs no weights, so any thread or process can do it."""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from textblind.defense.pixel_check import has_colour_noise, reencoded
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
    image: ImageSource,
    spec: Spec,
    settings: Settings,
    budget: PixelBudget = nullcontext,
    *,
    pixel_check: bool | None = False,
) -> PreparedImage:
    """Return the pixels that join a batch. If `pixel_check` is None, only a suspect gets that check.

    Raises `TextblindError` if the image is unreadable or too large.
    """
    own, size = fitted(image, spec, settings, budget)
    rows = [np.asarray(own)]
    if has_colour_noise(rows[0]) if pixel_check is None else pixel_check:
        rows.append(np.asarray(reencoded(own)))
    return PreparedImage(rows, size)
