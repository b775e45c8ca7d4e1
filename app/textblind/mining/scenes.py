"""Generated pictures with the statistics of photographs, for mining when there are no photos."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter


def scene(side: int, rng: Generator) -> Image.Image:
    """Textured shapes over 1/f noise, and a few strokes that are no letters."""
    image = _texture(side, rng)
    for _ in range(rng.integers(3, 10)):
        mask = _shape(side, rng).filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1.5)))
        image = Image.composite(_texture(side, rng), image, mask)
    return image


def _texture(side: int, rng: Generator) -> Image.Image:
    colour = rng.uniform(20, 235) + rng.normal(0, 30, 3)
    field = _pink_noise(side, rng)
    if rng.random() < 0.3:  # stripes, like fur, fences and cloth
        y, x = np.mgrid[:side, :side]
        field += np.sin(x * rng.normal(0, 0.4) + y * rng.normal(0, 0.4) + field * rng.uniform(0, 3))
    tint = rng.uniform(4, 45) * (1 + rng.normal(0, 0.3, 3))
    return Image.fromarray((colour + field[..., None] * tint).clip(0, 255).astype(np.uint8))


def _pink_noise(side: int, rng: Generator) -> NDArray[np.float64]:
    frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side))
    frequency[0, 0] = np.inf
    phases = np.exp(2j * np.pi * rng.random(frequency.shape))
    noise = np.fft.irfft2(phases / frequency ** rng.uniform(0.9, 1.8), (side, side))
    return noise / noise.std()


def _shape(side: int, rng: Generator) -> Image.Image:
    mask = Image.new("L", (side, side))
    draw = ImageDraw.Draw(mask)
    centre, radii = rng.uniform(0, side, 2), side * rng.uniform(0.05, 0.35, 2)
    box = [*(centre - radii), *(centre + radii)]
    angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(3, 9)))
    corners = (centre + radii * np.stack([np.cos(angles), np.sin(angles)], axis=1)).flatten().tolist()
    match rng.integers(4):
        case 0:
            draw.ellipse(box, 255)
        case 1:
            draw.rectangle(box, 255)
        case 2:
            draw.polygon(corners, 255)
        case _:
            draw.line(corners, 255, int(rng.integers(1, 8)), joint="curve")
    return mask
