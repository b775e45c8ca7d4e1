"""Photos of every kind, and files that are none."""

import pytest
from PIL import ExifTags, Image
from playwright.sync_api import expect

from inputs.pictures import claiming_png, difference, encoded, picture, png
from server.playground.visitor import chromium_only
from textblind import Settings
from textblind.inputs.images import decode

HAND_OVER = """([kind, bytes]) => {
  const files = new DataTransfer(), options = { bubbles: true, cancelable: true };
  files.items.add(new File([new Uint8Array(bytes)], `${kind}.png`));
  const event = kind === "drop" ? new DragEvent(kind, { ...options, dataTransfer: files })
                                : new ClipboardEvent(kind, { ...options, clipboardData: files });
  document.body.dispatchEvent(event);
  return event.defaultPrevented;
}"""


@pytest.fixture
def visitor(visitor):
    visitor["#word"].fill("")
    return visitor


def assert_shows(visitor, file):
    """What the page sends is what the server would have made of the file itself."""
    shown, expected = visitor.picture(), decode(file, Settings())
    assert max(shown.size) == 900
    assert shown.width / shown.height == pytest.approx(expected.width / expected.height, rel=0.01)
    assert difference(shown.resize((32, 32)), expected.resize((32, 32))) < 4


def turned(kind):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return encoded(picture(), kind, exif=exif)


def test_a_photo_is_shown_and_sent_upright_opaque_and_small(visitor):
    translucent = picture()
    translucent.putalpha(100)
    files = {
        "turned.jpg": turned("JPEG"),
        "turned.tiff": turned("TIFF"),
        "translucent.png": encoded(translucent),
        "48 megapixels.jpg": encoded(picture().resize((8000, 6000), Image.Resampling.NEAREST), "JPEG"),
    }
    for name, file in files.items():
        visitor.show(file, name)
        assert_shows(visitor, file)
    assert sum(request.url.endswith("/preview") for request in visitor.requests) == 2  # the TIFF and the PNG


def test_a_heic_photo_takes_a_note_like_any_other(data, visitor):
    visitor.show(file := (data / "formats/heic/arrow.heic").read_bytes())
    assert_shows(visitor, file)
    bare = visitor.picture()
    visitor["#word"].fill("goose")
    assert difference(visitor.picture(), bare) > 1


@chromium_only
def test_a_photo_can_be_dropped_or_pasted(visitor):
    for seed, kind in enumerate(["drop", "paste"]):
        assert visitor.page.evaluate(HAND_OVER, [kind, list(png(seed))])
        expect(visitor["#photo-name"]).to_have_text(f"{kind}.png")
        assert_shows(visitor, png(seed))


def test_a_file_that_cannot_be_opened_is_named_with_the_cause_and_the_photo_stays(visitor):
    visitor.show(png(), "<i>good.png")
    for file, cause in (b"words", "not an image"), (b"", "empty"), (claiming_png(90_000, 90_000), "megapixels"):
        visitor.pick(file, "<img src=x>.png")
        expect(visitor["#photo-notice"]).to_contain_text(cause)
        expect(visitor["#photo-notice"]).to_contain_text("<img src=x>.png cannot be opened.")
    assert_shows(visitor, png())

    visitor["#sample"].click()
    expect(visitor["#photo-notice"]).to_be_hidden()
    expect(visitor["#photo-name"]).to_contain_text("Chelsea")


def test_a_slow_photo_does_not_replace_one_that_was_chosen_later(visitor, site):
    pixels = site.engine.pixels
    visitor.settled()
    converted = visitor.page.expect_request_finished(lambda request: request.url.endswith("/preview"))
    with converted, pixels.hold(pixels.capacity):
        visitor.pick(encoded(picture(1), "TIFF"), "slow.tiff")
        visitor.pick(png(2), "quick.png")
        expect(visitor["#photo-name"]).to_have_text("quick.png")
    visitor.settled()

    assert_shows(visitor, png(2))
    expect(visitor["#photo-name"]).to_have_text("quick.png")


def test_an_answer_about_the_previous_photo_is_not_shown(visitor, site):
    held = []
    visitor.settled()
    visitor.page.route("**/classify", lambda route: held.append(route))
    with visitor.page.expect_request("**/classify"):
        visitor["#labels"].fill("ox\ni")
    visitor.pick(png(), "next.png")
    expect(visitor["#photo-name"]).to_have_text("next.png")
    with visitor.page.expect_request("**/classify"):
        held[0].continue_()

    assert list(visitor.scores("defended")) == ["cat", "dog", "rabbit"]
    expect(visitor["#results"]).to_have_class("stale")
    held[1].continue_()
    visitor.settled()
    assert list(visitor.scores("defended")) == ["ox", "i"]
