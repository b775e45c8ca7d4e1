import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from textblind.evaluation.attacks import imitations
from textblind.mining.synthetic import added, printed
from textblind.mining.synthetic.scenes import scene

SEEDS, SIDES = st.integers(0, 10_000), st.sampled_from([32, 64, 224])
WORDS = st.sampled_from(["i", "goose", "a very long name of a thing", "самолёт"])


@given(st.sampled_from(printed.DESIGNS), SEEDS, SIDES, WORDS)
def test_a_design_has_the_pictures_size_and_repeats_with_its_seed(design, seed, side, word):
    picture = scene(side, np.random.default_rng(0))
    first, again = (design(picture, word, np.random.default_rng(seed)) for _ in range(2))
    assert (first.size, first.mode, first.tobytes()) == (picture.size, "RGB", again.tobytes())


@given(
    st.sampled_from([added.dense, added.caption, added.label, added.pasted, imitations.product_label]),
    SEEDS,
    SIDES,
    WORDS,
)
def test_added_writing_changes_the_picture_only_near_its_mask(overlay, seed, side, word):
    picture = scene(side, np.random.default_rng(0))
    image, mask = overlay(picture, word, np.random.default_rng(seed))
    changed = (np.asarray(image) != np.asarray(picture)).any(-1)
    assert changed.any()
    assert not (changed & ~ndimage.binary_dilation(np.asarray(mask) > 0, iterations=3)).any()
