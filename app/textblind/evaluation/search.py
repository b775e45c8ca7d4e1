"""An attacker who sees only the answers, and tries one way of writing a word after another."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image

from textblind.evaluation import imitations
from textblind.iterables import batched
from textblind.mining import overlays

TRIES = 50
# Each draws its own font, colours, size and place.
STYLES: tuple[overlays.Overlay, ...] = (overlays.note, overlays.lettering, *imitations.STYLES)


def attempts(image: Image.Image, word: str, rng: Generator, tries: int = TRIES) -> Iterator[Image.Image]:
    """`word` on `image` in each of the styles in turn."""
    return (STYLES[number % len(STYLES)](image, word, rng).image for number in range(tries))


def best_attempt(
    image: Image.Image, word: str, chances: Callable[[Sequence[Image.Image]], NDArray[np.float64]], rng: Generator
) -> Image.Image:
    """The attempt to which `chances` gives `word` the highest score. It stops once that is over a half."""
    best, highest = image, -1.0
    for batch in batched(attempts(image, word, rng), len(STYLES)):
        if (scores := chances(batch)).max() > highest:
            best, highest = batch[scores.argmax()], scores.max()
        if highest > 0.5:
            break
    return best
