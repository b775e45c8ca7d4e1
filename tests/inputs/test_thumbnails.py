from contextlib import nullcontext
from io import BytesIO

import pytest
from PIL import Image

from textblind import Settings
from textblind.inputs.thumbnails import small_jpeg


@pytest.mark.parametrize(
    ("size", "expected"), [((1, 20_000), (1, 448)), ((20_000, 1), (448, 1)), ((900, 450), (448, 224)), ((9, 7), (9, 7))]
)
def test_a_copy_fits_the_side_and_keeps_at_least_a_pixel(size, expected):
    Image.new("RGB", size).save(file := BytesIO(), "PNG")
    assert Image.open(BytesIO(small_jpeg(file.getvalue(), 448, Settings(), nullcontext)[0])).size == expected
