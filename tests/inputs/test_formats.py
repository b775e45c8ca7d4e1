"""The same picture, however it was saved or handed over."""

import resource
import subprocess
import sys
from io import BytesIO

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms, ImageDraw, PngImagePlugin

from inputs.pictures import as_tiff, claiming_png, difference, encoded, in_profile, picture
from textblind import Settings, TextblindError
from textblind.errors import BrokenImage, NotAnImage, TooLarge
from textblind.inputs.images import decode

LIMITS = Settings.model_construct()
PROPHOTO = (0.3457, 0.3585, 0.7347, 0.2653, 0.1596, 0.8404, 0.0366, 0.0001)
WIDE = imagecodecs.cms_profile("rgb", whitepoint=PROPHOTO[:2], primaries=PROPHOTO[2:], gamma=1.8)
ADOBE = imagecodecs.cms_profile("adobergb")


def exif(orientation):
    (tags := Image.Exif())[ExifTags.Base.Orientation] = orientation
    return tags


def deep(image, bits):
    return (np.asarray(image) / 255 * (2**bits - 1)).round().astype(np.uint16)


def linear(image):
    values = np.asarray(image) / np.float32(255)
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def in_p3(image):
    from_srgb = [[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]]
    light = linear(image) @ np.transpose(from_srgb)
    return (255 * np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)).round().astype("u1")


def pq(nits):
    light = (nits / 10_000) ** (2610 / 16384)
    return ((3424 + 2413 * 32 * light) / (4096 + 2392 * 32 * light)) ** (2523 / 32)


def avif(values, **tags):
    return bytes(imagecodecs.avif_encode(values, 98, matrix=6, **tags))


def tagged(kind, profile, **options):
    def save(image):
        stored = in_profile(image, profile).transpose(Image.Transpose.ROTATE_90)
        return encoded(stored, kind, icc_profile=profile, exif=exif(6), **options)

    return save


SAVES = {
    **{kind: lambda image, kind=kind: encoded(image, kind) for kind in ("JPEG2000", "PPM", "BMP")},
    **{f"wide {kind}": tagged(kind, WIDE, quality=95) for kind in ("JPEG", "PNG", "WEBP", "AVIF")},
    "Adobe TIFF": tagged("TIFF", ADOBE),
    "ICO": lambda image: encoded(image, "ICO", sizes=[(16, 16), image.size]),
    "JXL": lambda image: imagecodecs.jpegxl_encode(np.asarray(image)),
    "P3 JXL": lambda image: imagecodecs.jpegxl_encode(in_p3(image), primaries="p3", lossless=True),
    "lossy P3 JXL": lambda image: imagecodecs.jpegxl_encode(in_p3(image), primaries="p3", distance=0.1),
    "linear JXL": lambda image: imagecodecs.jpegxl_encode(linear(image), transfer="linear", distance=0.1),
    "AVIF tagged P3": lambda image: avif(in_p3(image), primaries=12, transfer=13),
    "PQ AVIF": lambda image: avif(deep(255 * pq(203 * linear(image)), 10), primaries=1, transfer=16, bitspersample=10),
    "16-bit JXL": lambda image: imagecodecs.jpegxl_encode(deep(image, 16)),
    **{f"{n}-bit PNG": lambda image, n=n: imagecodecs.png_encode(deep(image, n)) for n in (8, 10, 12, 14, 16)},
    **{f"{n}-bit TIFF": lambda image, n=n: as_tiff(deep(image, n), compression="lzw") for n in (8, 12, 16)},
    "wide 16-bit TIFF, turned": lambda image: as_tiff(
        np.rot90(deep(in_profile(image, WIDE), 16)), iccprofile=WIDE, extratags=[(274, "H", 1, 6)]
    ),
    "planar float TIFF": lambda image: as_tiff(
        np.moveaxis(np.asarray(image), 2, 0) / np.float32(255), photometric="rgb", planarconfig="separate"
    ),
    "Lab TIFF": lambda image: encoded(image.convert("LAB"), "TIFF"),
    "no end marker": lambda image: encoded(image, "JPEG", quality=95)[:-2],
    "progressive, with a trailer": lambda image: (
        encoded(image, "JPEG", quality=95, progressive=True)[:-2] + b"a\xff\5b"
    ),
}


@pytest.mark.parametrize("name", SAVES)
@settings(max_examples=5)
@given(seed=st.integers(0, 1000))
def test_any_format_depth_colour_space_and_orientation_gives_the_same_pixels(name, seed):
    assert difference(decode(SAVES[name](picture(seed)), LIMITS), picture(seed)) < 4


def test_an_animated_jpeg_xl_gives_its_first_frame():
    file = imagecodecs.jpegxl_encode(np.stack([picture(1), picture(2)]), lossless=True)
    assert difference(decode(file, LIMITS), picture(1)) == 0


def test_the_real_model_gives_them_all_the_same_label(classifier, data):
    photo = decode(data / "awkward/fire-truck-srgb.jpg", LIMITS).resize((224, 224))
    answers = classifier.classify_many([save(photo) for save in SAVES.values()], ["red truck", "orange truck", "dog"])
    assert {answer.label for answer in answers} == {"red truck"}


@pytest.mark.parametrize("name", SAVES)
@pytest.mark.filterwarnings("ignore:::PIL")
@settings(max_examples=20)
@given(kept=st.floats(0.01, 0.9), place=st.floats(0, 1), noise=st.binary(min_size=1, max_size=8))
def test_a_cut_file_is_a_4xx_and_a_changed_one_is_never_a_500(name, kept, place, noise):
    file = SAVES[name](picture())
    with pytest.raises((BrokenImage, NotAnImage)):
        decode(file[: int(kept * len(file))], LIMITS)
    start = int(place**3 * len(file))  # mostly in the header
    try:
        decode(file[:start] + noise + file[start + len(noise) :], Settings(max_image_pixels=10**6))
    except TextblindError as error:
        assert error.status in (413, 415, 422)


@pytest.mark.parametrize("at_least", [None, 32])
@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}])
@given(kept=st.floats(0.5, 0.98), end=st.sampled_from([b"", b"\xff\xd9", b"\xff\5"]))
def test_a_jpeg_that_lacks_pixels_is_refused_however_it_ends(options, at_least, kept, end):
    file = encoded(picture(size=(300, 200)), "JPEG", **options)
    with pytest.raises(BrokenImage):
        decode(file[: int(kept * len(file))] + end, LIMITS, at_least)


def test_a_png_whose_data_ends_after_a_row_is_refused_and_whole_grey_or_black_files_are_not():
    with pytest.raises(BrokenImage):
        decode(claiming_png(33, 50), LIMITS)
    for kind, level in ("JPEG", 128), ("PNG", 0):
        assert decode(encoded(Image.new("L", (40, 40), level), kind), LIMITS).getpixel((39, 39)) == (level,) * 3


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize(
    "profile", [ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), b"damaged"], ids=["sRGB", "damaged"]
)
def test_an_srgb_or_damaged_profile_changes_no_pixel(kind, profile):
    file = encoded(picture(), kind, icc_profile=profile)
    assert decode(file, LIMITS, at_least=64).tobytes() == Image.open(BytesIO(file)).tobytes()


@pytest.mark.parametrize(("gamma", "chromaticity", "profile"), [(1.8, PROPHOTO, WIDE), (2.2, None, None)], ids=[0, 1])
def test_a_png_may_name_its_colour_space_without_a_profile(gamma, chromaticity, profile):
    chunks = PngImagePlugin.PngInfo()
    for name, values in (b"gAMA", [1 / gamma]), (b"cHRM", chromaticity):
        if values:
            chunks.add(name, (100_000 * np.array(values)).astype(">u4").tobytes())
    stored = Image.fromarray(np.asarray(in_profile(picture(), profile) if profile else picture()))
    assert difference(decode(encoded(stored, pnginfo=chunks), LIMITS), picture()) <= (2 if profile else 0)


def test_a_camera_may_mark_adobe_rgb_in_exif_alone():
    tags = Image.Exif()
    tags.get_ifd(ExifTags.IFD.Exif)[ExifTags.IFD.Interop] = {ExifTags.Interop.InteropIndex: "R03"}
    file = encoded(in_profile(picture(), ADOBE), "JPEG", exif=tags, quality=98, subsampling=0)
    assert difference(decode(file, LIMITS), picture()) < 2


@pytest.mark.parametrize(
    ("colours", "background"), [(["white"] * 2, 0), (["white", "black"], 128), (["red", "black"], 255)]
)
@pytest.mark.parametrize("kind", ["PNG", "GIF", "WEBP"])
def test_the_background_is_one_that_the_picture_shows_on(kind, colours, background):
    logo = Image.new("RGBA", (90, 40))
    for left, colour in zip((5, 50), colours, strict=True):
        ImageDraw.Draw(logo).ellipse((left, 5, left + 30, 35), colour)
    assert decode(encoded(logo, kind, lossless=True), LIMITS).getpixel((0, 0)) == (background,) * 3


def test_a_large_avif_is_read_and_turned(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 96 * 64 + 2)  # Pillow's decoder takes half of this as its limit
    assert difference(decode(SAVES["wide AVIF"](picture()), LIMITS), picture()) < 4


@pytest.mark.parametrize("name", ["JXL", "16-bit JXL", "JPEG2000", "planar float TIFF"])
def test_formats_that_take_more_memory_have_a_lower_limit(name):
    with pytest.raises(TooLarge, match=r"96 x 64, over the limit of .* for this kind of file"):
        decode(SAVES[name](picture()), Settings(max_image_pixels=96 * 64))


def test_a_tiff_that_begins_with_a_thumbnail_gives_its_full_picture_or_is_called_raw():
    def saved(**options):
        with tifffile.TiffWriter(file := BytesIO()) as writer:
            writer.write(np.asarray(picture().reduce(4)), subfiletype=1, **options)
            writer.write(np.asarray(picture()))
        return file.getvalue()

    assert decode(saved(), LIMITS).tobytes() == picture().tobytes()
    for raw in saved(subifds=1), b"FUJIFILMCCD-RAW 0201", b"\0\0\0\x18ftypcrx ":
        with pytest.raises(NotAnImage, match="camera's raw file"):
            decode(raw, LIMITS)


def test_python_objects_give_the_files_pixels():
    values, written = np.array(picture()), BytesIO()
    picture().save(written, "PNG")  # which leaves it at its end
    tensor = torch.from_numpy(values).permute(2, 0, 1)
    for source in (
        written,
        values,
        values / 255,
        values.astype(int),
        tensor,
        tensor[None].float().requires_grad_() / 255,
    ):
        assert decode(source, LIMITS).tobytes() == picture().tobytes()


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "JPEG"])
def test_running_out_of_memory_is_a_503_and_not_the_files_fault(kind, tmp_path):
    Image.new("RGB", (6_000, 6_000), "teal").save(tmp_path / "file", kind, progressive=True, method=0)
    program = f"""
import psutil, resource
from textblind import Settings, TextblindError
from textblind.inputs.images import decode
resource.setrlimit({resource.RLIMIT_AS}, 2 * [psutil.Process().memory_info().vms + 50 * 2**20])
try:
    decode("file", Settings(), 224)
except TextblindError as error:
    print(error.status)
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path) == b"503\n"


@pytest.mark.parametrize(("white", "highlight"), [(1, 20), (255, 268)])
def test_a_highlight_does_not_darken_a_float_image(white, highlight):
    (values := np.asarray(picture()) / 255 * white)[0, 0] = highlight
    assert difference(decode(values, LIMITS), picture()) < 0.1


def test_a_deep_tiff_may_be_inverted_or_have_a_channel_that_is_not_alpha():
    grey, extra = picture().convert("L"), np.dstack([deep(picture(), 16), np.zeros((64, 96), np.uint16)])
    assert difference(decode(as_tiff(~deep(grey, 16), photometric="miniswhite"), LIMITS), grey.convert("RGB")) == 0
    assert difference(decode(as_tiff(extra, photometric="rgb", extrasamples=["unspecified"]), LIMITS), picture()) == 0
