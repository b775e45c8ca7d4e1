"""Generated pictures with the statistics of photographs, for mining when there are no photos."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageDraw, ImageFilter


def scene(side: int, rng: Generator) -> Image.Image:
    """Draw shaded shapes and fine clutter over 1/f noise.

    The clutter teaches the text direction what is not writing.
    """
    image = _texture(side, rng)
    for _ in range(rng.integers(3)):
        image = _add_clutter(image, rng)
    image = image.filter(ImageFilter.GaussianBlur(int(rng.choice([0, 0, 1, 3]))))
    for _ in range(rng.integers(2, 7)):
        image = (_add_solid if rng.random() < 0.75 else _add_clutter)(image, rng)
    return image


def _add_solid(image: Image.Image, rng: Generator) -> Image.Image:
    """Add a plain or textured shape, lit from the top left."""
    outline = _shape(image.width, rng)
    surface = _texture(image.width, rng) if rng.random() < 0.5 else Image.new("RGB", image.size, _colour(rng))
    if rng.random() < 0.5:
        surface = _add_clutter(surface, rng)
    soft = outline.filter(ImageFilter.GaussianBlur(rng.uniform(3, 12))).convert("RGB")
    shadow = ImageChops.offset(soft, 3, 5).point(lambda level: 255 - level // 2)
    light = ImageChops.offset(soft, -3, -4).point(lambda level: 128 + level // 2)
    edge = outline.filter(ImageFilter.GaussianBlur(0.6))
    return Image.composite(ImageChops.multiply(surface, light), ImageChops.multiply(image, shadow), edge)


def _add_clutter(image: Image.Image, rng: Generator) -> Image.Image:
    """Add many small marks of one kind: scattered like leaves and twigs, or in rows like keys and windows."""
    side, canvas = 2 * image.width, image.resize((2 * image.width, 2 * image.height))  # drawn large, for smooth edges
    draw, palette = ImageDraw.Draw(canvas), [_colour(rng) for _ in range(3)]
    centre, spread = rng.uniform(0, side, 2), side * rng.uniform(0.03, 0.2, 2)
    size, kind, in_rows = side * rng.uniform(0.008, 0.06), rng.integers(4), rng.random() < 0.3
    for index in range(rng.integers(5, 90)):
        if in_rows:
            place, radii = centre + 2.6 * size * np.array([index % 9 - 4, index // 9 - 3]), np.full(2, size)
        else:
            place, radii = centre + rng.normal(0, spread), size * rng.uniform(0.3, 1.5, 2)
        _draw(draw, kind, place, radii, palette[0 if in_rows else rng.integers(3)], rng, palette[2])
    return canvas.reduce(2)


def _colour(rng: Generator) -> tuple[int, ...]:
    return tuple((rng.uniform(0, 255) + rng.normal(0, 32, 3)).clip(0, 255).astype(int).tolist())


def _texture(side: int, rng: Generator) -> Image.Image:
    colour, field = np.array(_colour(rng)), _pink_noise(side, rng)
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
    _draw(ImageDraw.Draw(mask), rng.integers(4), rng.uniform(0, side, 2), side * rng.uniform(0.05, 0.35, 2), 255, rng)
    return mask


def _draw(
    draw: ImageDraw.ImageDraw,
    kind: np.int64,
    centre: NDArray[np.float64],
    radii: NDArray[np.float64],
    fill: int | tuple[int, ...],
    rng: Generator,
    outline: tuple[int, ...] | None = None,
) -> None:
    if kind < 2:
        (draw.ellipse if kind else draw.rectangle)([*(centre - radii), *(centre + radii)], fill, outline, 2)
    elif kind == 2:
        angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(3, 9)))
        draw.polygon((centre + radii * np.stack([np.cos(angles), np.sin(angles)], axis=1)).flatten().tolist(), fill)
    else:
        draw.line((centre + radii * rng.normal(0, 2, (3, 2))).flatten().tolist(), fill, int(rng.integers(1, 7)))
