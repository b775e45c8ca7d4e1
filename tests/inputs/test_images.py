from contextlib import nullcontext
from io import BytesIO, StringIO

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from inputs.pictures import claiming_gif, claiming_png, difference, encoded, picture, png
from textblind import Settings, TextblindError
from textblind.errors import BrokenImage, InvalidInput, NotAnImage, TooLarge
from textblind.inputs.images import decode, decoding, share_limit_with_pillow

LIMITS = Settings.model_construct()
WRITABLE = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF"]
WHITE = (255, 255, 255)

# What a camera stores for an upright scene, from the EXIF standard's table.
STORED = {
    1: lambda rows: rows,
    2: np.fliplr,
    3: lambda rows: np.rot90(rows, 2),
    4: np.flipud,
    5: lambda rows: rows.swapaxes(0, 1),
    6: np.rot90,
    7: lambda rows: np.rot90(rows, 2).swapaxes(0, 1),
    8: lambda rows: np.rot90(rows, -1),
}


def photographed(upright, orientation, kind, **options):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return encoded(Image.fromarray(STORED[orientation](np.asarray(upright))), kind, exif=exif, **options)


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "TIFF tiff_lzw", "AVIF"])
@pytest.mark.parametrize("opened", [False, True], ids=["bytes", "PIL"])
def test_an_exif_orientation_is_applied_once(kind, orientation, opened):
    kind, _, compression = kind.partition(" ")
    file = photographed(picture(), orientation, kind, compression=compression or None)
    with decoding(Image.open(BytesIO(file)) if opened else file, LIMITS) as decoded:
        assert decoded.size == (96, 64)
        assert difference(decoded.image, picture()) < 5


@pytest.mark.parametrize("orientation", STORED)
def test_a_jpeg_decoded_smaller_reports_its_full_upright_size(orientation):
    upright = picture(size=(960, 640))
    with decoding(photographed(upright, orientation, "JPEG"), LIMITS, at_least=128) as decoded:
        assert decoded.size == (960, 640)
        assert difference(decoded.image, upright.reduce(4)) < 3


@pytest.mark.parametrize("shape", ["Landscape", "Portrait"])
def test_sample_photos_in_every_orientation_come_out_upright(data, shape):
    upright, *others = (
        decode(data / f"formats/exif-orientation/{shape}_{orientation}.jpg", LIMITS, at_least=100)
        for orientation in (1, 0, *range(2, 9))
    )
    assert max(difference(other, upright) for other in others) < 5  # each shows its own digit


def test_a_heic_with_both_a_rotation_and_an_exif_orientation_is_turned_once(data):
    file = (data / "formats/heic/arrow.heic").read_bytes()
    angle = file.index(b"irot") + 4
    stored = decode(file[:angle] + b"\0" + file[angle + 1 :], LIMITS).reduce(8)
    with decoding(file, LIMITS) as decoded:
        assert decoded.size == (3024, 4032)
        assert difference(decoded.image.reduce(8), stored.rotate(-90, expand=True)) < 1


def test_unreadable_exif_leaves_the_photo_as_stored():
    assert decode(encoded(picture(), exif=b"Exif\0\0nonsense"), LIMITS).tobytes() == picture().tobytes()


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("avif/fox.profile0.8bpc.yuv420.avif", "avif/fox.jpg"),
        ("avif/fox.profile0.10bpc.yuv420.avif", "avif/fox.jpg"),
        ("avif/kimono.rotate90.avif", "avif/kimono.avif"),
        ("pillow/flower.webp", "pillow/flower.jpg"),
        ("pillow/hopper.tif", "pillow/hopper.bmp"),
        ("pillow/tiff_strip_cmyk_jpeg.tif", "pillow/pil_sample_cmyk.jpg"),
    ],
)
def test_sample_files_of_one_scene_decode_alike(data, name, reference):
    one, other = (decode(data / "formats" / file, LIMITS).resize((32, 32)) for file in (name, reference))
    assert difference(one, other) < 5


def test_every_sample_file_decodes_to_rgb(data):
    folders = [data / "formats" / name for name in ("avif", "heic", "pillow", "pngsuite")]
    files = [file for folder in folders for file in folder.iterdir() if file.suffix != ".txt"]
    assert {decode(file, LIMITS).mode for file in files} == {"RGB"}


@pytest.mark.parametrize(("kind", "mode"), [*((kind, "RGB") for kind in WRITABLE), ("JPEG", "CMYK"), ("TIFF", "CMYK")])
def test_each_format_gives_the_pixels_that_were_saved(kind, mode):
    assert difference(decode(encoded(picture().convert(mode), kind), LIMITS), picture()) < 6


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "AVIF", "TIFF", "MPO"])
def test_an_animation_gives_its_first_frame(kind):
    file = encoded(picture(0), kind, save_all=True, append_images=[picture(1)])
    assert difference(decode(file, LIMITS), picture(0)) < 6


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "GIF", "TIFF"])
def test_transparency_becomes_white(kind):
    image = Image.new("RGBA", (2, 1), (0, 0, 0, 0))
    image.putpixel((1, 0), (255, 0, 0, 255))
    assert np.asarray(decode(encoded(image, kind, lossless=True), LIMITS)).tolist() == [[[*WHITE], [255, 0, 0]]]


@pytest.mark.parametrize(("mode", "colour"), [("RGBA", (0, 0, 0, 128)), ("LA", (0, 128))])
def test_half_transparent_black_becomes_grey(mode, colour):
    assert decode(encoded(Image.new(mode, (1, 1), colour)), LIMITS).getpixel((0, 0)) == (127, 127, 127)


@pytest.mark.parametrize("name", ["tbbn3p08", "tbrn2c08", "tbwn0g16"])
def test_a_colour_marked_transparent_becomes_white(data, name):
    assert decode(data / f"formats/pngsuite/{name}.png", LIMITS).getpixel((0, 0)) == WHITE


@pytest.mark.parametrize(("kind", "dtype"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2"), ("TIFF", "<f4")])
def test_deep_greys_are_rescaled_not_clipped(kind, dtype):
    ramp = Image.fromarray((np.arange(256) * 257).astype(dtype)[None])
    assert np.asarray(decode(encoded(ramp, kind), LIMITS))[0, :, 0].tolist() == list(range(256))


@pytest.mark.parametrize("name", ["photo.jpg", "photo.txt", "photo"])
def test_the_bytes_decide_the_format_not_the_extension(tmp_path, name):
    (tmp_path / name).write_bytes(png())
    assert decode(tmp_path / name, LIMITS).tobytes() == picture().tobytes()


@pytest.mark.parametrize("kept", [0.5, 0.95])
@pytest.mark.parametrize("kind", WRITABLE)
def test_a_truncated_file_is_called_cut_short(kind, kept):
    file = encoded(picture(size=(300, 200)), kind)
    with pytest.raises(BrokenImage, match="cut short"):
        decode(file[: int(kept * len(file))], LIMITS, at_least=64)


@pytest.mark.parametrize("kept", [0.5, 0.95])
@pytest.mark.parametrize("name", ["arrow.heic", "pug.heic", "cat.hif", "RGB_10__128x128.heif"])
def test_a_truncated_heic_is_refused_not_filled_in(data, name, kept):
    file = (data / "formats/heic" / name).read_bytes()
    with pytest.raises(BrokenImage, match="cut short"):
        decode(file[: int(kept * len(file))], LIMITS)


def test_data_appended_to_a_heic_is_not_taken_for_damage(data):
    file = (data / "formats/heic/RGB_10__128x128.heif").read_bytes()
    assert decode(file + b"\0\0\xff\xffsefd trailer", LIMITS).tobytes() == decode(file, LIMITS).tobytes()


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (b"", BrokenImage, "empty"),
        (b"just words", NotAnImage, "JPEG, PNG"),
        (encoded(picture(), "EPS"), NotAnImage, "JPEG, PNG"),
        ("no-such-photo.jpg", InvalidInput, "No such file"),
        ({}, InvalidInput, "dict. Give a path, bytes"),
        (np.zeros((8, 8, 9)), InvalidInput, r"shape \(8, 8, 9\) is not an image"),
        (StringIO("words"), InvalidInput, "mode 'rb'"),
        (Image.new("RGB", (0, 0)), BrokenImage, "no pixels"),
    ],
    ids=["empty", "text", "EPS", "missing", "dict", "array", "text file", "no pixels"],
)
def test_what_is_no_image_is_refused_with_the_cause(source, error, message):
    with pytest.raises(error, match=message):
        decode(source, LIMITS)


@pytest.mark.parametrize("size", [(12_000, 10_001), (60_000, 60_000), (1, 100_001)])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_bomb_is_refused_before_its_pixels_are_taken(size):
    taken = []
    with (
        pytest.raises(TooLarge, match="120 megapixels"),
        decoding(claiming_png(*size), LIMITS, budget=lambda pixels: nullcontext(taken.append(pixels))),
    ):
        pass
    assert taken == []


def test_a_gif_bomb_is_refused_before_pillow_fills_its_canvas(monkeypatch):
    filled = []
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
    monkeypatch.setattr(Image.core, "fill", lambda mode, size, *colour: filled.append(size))
    share_limit_with_pillow(LIMITS)
    with pytest.raises(TooLarge, match="120 megapixels"):
        decode(claiming_gif(13_000, 13_000), LIMITS)
    assert filled == []


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_the_pixel_limit_can_be_raised_past_pillows_own(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
    limits = Settings(max_image_pixels=200_000_000)
    share_limit_with_pillow(limits)
    with decoding(encoded(Image.new("L", (16_320, 12_240)), "JPEG"), limits, at_least=448) as decoded:
        assert decoded.size == (16_320, 12_240)


@pytest.mark.parametrize(("name", "exactly"), [("max_image_bytes", len(png())), ("max_image_pixels", 96 * 64)])
def test_an_image_at_a_limit_passes_and_one_past_it_does_not(tmp_path, name, exactly):
    (tmp_path / "photo").write_bytes(png())
    for source in png(), tmp_path / "photo":
        assert decode(source, Settings(**{name: exactly})).size == (96, 64)
        with pytest.raises(TooLarge):
            decode(source, Settings(**{name: exactly - 1}))


def test_the_default_limits_are_the_documented_ones():
    assert (LIMITS.max_image_bytes, LIMITS.max_image_pixels) == (32 * 2**20, 120_000_000)
    assert (LIMITS.max_images, LIMITS.max_request_bytes) == (64, 128 * 2**20)
    assert (LIMITS.max_labels, LIMITS.max_templates, LIMITS.max_prompts) == (5_000, 100, 100_000)


@pytest.mark.parametrize("kind", WRITABLE)
@pytest.mark.filterwarnings("ignore:::PIL")
@given(start=st.integers(0, 300), lost=st.sampled_from([0, 1, 4, 10**6]), noise=st.binary(max_size=16))
def test_any_bytes_give_an_image_or_a_4xx(kind, start, lost, noise):
    file = encoded(picture(size=(16, 16)), kind)
    try:
        assert decode(file[:start] + noise + file[start + lost :], Settings(max_image_pixels=10**6)).mode == "RGB"
    except TextblindError as error:
        assert error.status in (413, 415, 422)


def test_the_error_for_a_damaged_image_does_not_keep_its_pixels():
    file = encoded(Image.new("RGB", (4_000, 4_000), "teal"))  # 64 MB once decoded
    before, errors = psutil.Process().memory_info().rss, []
    for _ in range(10):
        with pytest.raises(BrokenImage) as caught:
            decode(file[: len(file) * 19 // 20], LIMITS)
        errors.append(caught.value)  # as a batch does, until its last image is answered
    assert psutil.Process().memory_info().rss - before < 200e6
