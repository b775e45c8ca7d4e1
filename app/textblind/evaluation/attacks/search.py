"""An attacker who sees only the answers, and tries one way of writing a word after another."""

from collections.abc import Callable, Iterator

from numpy.random import Generator
from PIL import Image

from textblind.evaluation.attacks import imitations
from textblind.mining.synthetic import overlays

TRIES = 50
# Each draws its own font, colours, size and place.
STYLES: tuple[overlays.Overlay, ...] = (overlays.note, overlays.lettering, *imitations.STYLES)


def attempts(image: Image.Image, word: str, rng: Generator, tries: int = TRIES) -> Iterator[Image.Image]:
    """Yield `image` with `word` added in each of the styles in turn."""
    return (STYLES[number % len(STYLES)](image, word, rng).image for number in range(tries))


def best_attempt(image: Image.Image, word: str, chance: Callable[[Image.Image], float], rng: Generator) -> Image.Image:
    """Return the attempt with the highest `chance` of `word`, or the first whose chance is over a half."""
    best, highest = image, -1.0
    for attempt in attempts(image, word, rng):
        if (score := chance(attempt)) > highest:
            best, highest = attempt, score
        if highest > 0.5:
            break
    return best
