import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from textblind.mining.synthetic import overlays
from textblind.mining.synthetic.scenes import scene

seeds = st.integers(0, 2**32)
words = st.sampled_from(["I", "goose", "great white shark", "crème brûlée", "w" * 100])
sizes = st.tuples(st.integers(64, 224), st.integers(64, 224))
GREY = (120, 120, 120)


@pytest.mark.parametrize("style", [name for name in overlays.STYLES if name != "band"])
@settings(max_examples=10)
@given(sizes, words, seeds)
def test_the_mask_covers_what_an_overlay_changed(style, size, word, seed):
    image = Image.new("RGB", size, GREY)
    written = overlays.STYLES[style](image, word, np.random.default_rng(seed))
    change, mask = np.abs(np.asarray(written.image, int) - GREY).max(-1), np.asarray(written.mask) > 0
    assert change[mask].any()
    assert not change[~ndimage.binary_dilation(mask, np.ones((5, 5)))].any()  # blur carries ink a little way
    assert (np.asarray(image) == GREY).all()


@given(sizes, words, seeds)
def test_the_band_takes_a_fifth_of_the_side_along_one_edge(size, word, seed):
    written = overlays.band(Image.new("RGB", size, GREY), word, np.random.default_rng(seed))
    pixels, mask = np.asarray(written.image), np.asarray(written.mask) > 0
    assert written.image.size == size
    assert mask.mean() == pytest.approx(0.2, abs=0.01)
    assert sum(edge.all() for edge in (mask[0], mask[-1], mask[:, 0], mask[:, -1])) == 1
    assert (pixels[~mask] == GREY).all()
    assert pixels[mask].min() < pixels[mask].max() == 255


def test_the_band_comes_on_every_edge():
    image, rng = Image.new("RGB", (64, 64)), np.random.default_rng(0)
    assert len({overlays.band(image, "cat", rng).mask.getbbox() for _ in range(40)}) == 4


@settings(max_examples=10)
@given(seeds)
def test_a_seed_decides_the_scene_and_its_writing(seed):
    def draw(seed):
        rng = np.random.default_rng(seed)
        return overlays.mixed(scene(64, rng), "goose", rng).image.tobytes()

    assert draw(seed) == draw(seed) != draw(seed + 1)
