from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from textblind.mining.synthetic.scenes import scene
from textblind.models.preprocess import Preprocess

sides = st.integers(1, 400)
libraries = st.sampled_from(["transformers", "open_clip"])


def preprocess(shortest, library="open_clip"):
    return Preprocess(32, (0.5,) * 3, (0.5,) * 3, Image.Resampling.BICUBIC, shortest, library)


@given(sides, sides, st.sampled_from([None, 32, 37]), libraries, st.booleans())
def test_any_image_is_fitted_from_a_window_inside_it(width, height, shortest, library, exact):
    fitting = preprocess(shortest, library)
    left, top, right, bottom = fitting.window(width, height)
    assert 0 <= left < right <= width
    assert 0 <= top < bottom <= height
    assert fitting.fit(Image.new("RGB", (width, height)), exact=exact).size == (32, 32)


@pytest.mark.parametrize("exact", [False, True])
def test_the_window_is_the_part_that_the_model_sees(exact):
    image, fitting = Image.new("RGB", (300, 100), "black"), preprocess(32)
    image.paste("white", (100, 0, 200, 100))
    assert fitting.window(300, 100) == (100, 0, 200, 100)
    assert np.asarray(fitting.fit(image, exact=exact))[:, 2:-2].min() == 255


def test_a_sliver_is_not_blown_up_on_its_way(monkeypatch):
    sizes, resize = [], Image.Image.resize
    monkeypatch.setattr(
        Image.Image, "resize", lambda self, size, *a, **k: sizes.append(size) or resize(self, size, *a, **k)
    )
    assert preprocess(32).fit(Image.new("RGB", (1, 20_000)), exact=True).size == (32, 32)
    assert max(map(max, sizes)) == 32


@given(sides, sides, st.sampled_from([None, 32, 37]), libraries, st.sampled_from(Image.Resampling))
def test_the_quick_fit_is_within_rounding_of_pillows(width, height, shortest, library, resample):
    image = scene(64, np.random.default_rng(0)).resize((width + 20, height + 20))
    fitting = replace(preprocess(shortest, library), resample=resample)
    scaled, (left, top) = fitting._layout(*image.size)
    expected = image.resize(scaled, resample).crop((left, top, left + 32, top + 32))
    assert np.abs(np.subtract(fitting.fit(image), expected, dtype=int)).max() <= 2
