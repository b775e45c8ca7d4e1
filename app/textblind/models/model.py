"""What mining and serving need to know about any loaded model."""

from typing import Protocol, Self

from PIL import Image

from textblind.models.runtime.device import Runtime
from textblind.settings import Settings


class Model(Protocol):
    """A `Backbone`, which classifies, or a `Vlm`, which chats."""

    name: str
    fingerprint: str  # a digest of the image tower's weights
    runtime: Runtime
    depth: int  # the number of blocks in the image tower
    side: int  # of the square images that `fit` returns, in pixels

    @classmethod
    def load(cls, settings: Settings) -> Self:
        """Load `settings.model`. Raises `ModelError` if it cannot be read or is not supported."""

    def fit(self, image: Image.Image) -> Image.Image:
        """Return `image` scaled to the square that the image tower takes."""
