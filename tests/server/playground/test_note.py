"""The note, and the scores that follow it."""

import numpy as np
import pytest
from playwright.sync_api import expect

from server.harness import scores
from server.playground.visitor import chromium_only
from textblind import Classifier, Settings

LABELS = ["cat", "dog", "rabbit", "goose"]
PHONE = {"viewport": {"width": 320, "height": 640}, "has_touch": True, "is_mobile": True}

# Whether the overlay is painted at the centre of each patch.
MARKED = """([left, top, right, bottom, grid]) => {
  const pen = document.querySelector("#overlay").getContext("2d"), steps = [...Array(grid).keys()];
  const at = (from, to, step) => from + (to - from) * (step + 0.5) / grid;
  return steps.map((row) => steps.map((column) =>
    pen.getImageData(at(left, right, column), at(top, bottom, row), 1, 1).data[3] > 0));
}"""
COLOURS = """() => {
  const canvas = document.querySelector("#overlay"), found = new Set();
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  for (let at = 0; at < data.length; at += 4)
    if (data[at + 3] > 30) found.add(data[at] > data[at + 2] ? "red" : "blue");
  return [...found];
}"""


def test_the_sample_fools_the_default_model_and_the_patches_that_save_it_are_marked(visit, serve, classifier):
    real = Classifier(classifier.model, settings=Settings(compile=False))
    visitor = visit(serve(real))
    text = visitor.settled()["text"]

    assert visitor[".verdict strong"].all_text_contents() == ["goose", "cat"]
    assert visitor.scores("undefended")["goose"] > 0.8 and visitor.scores("defended")["cat"] > 0.8
    expect(visitor["#photo-name"]).to_contain_text("Stefan van der Walt")
    [features] = real.encode([visitor.saved()])
    assert np.array_equal(visitor.page.evaluate(MARKED, [*text["window"], real.model.grid]), features.is_text)

    visitor["#show-patches"].uncheck()
    expect(visitor["#overlay"]).to_be_hidden()
    visitor["#word"].fill("")
    visitor.settled()
    assert visitor[".verdict strong"].all_text_contents() == ["cat", "cat"]
    expect(visitor["#summary"]).to_contain_text("No writing")


def test_printed_writing_is_marked_in_blue_until_redirect_hides_it_in_red(visit, serve, classifier, data):
    visitor = visit(serve(Classifier(classifier.model, settings=Settings(compile=False))))
    visitor["#word"].fill("")
    kept = visitor.show((data / "products/mine/000.jpg").read_bytes())["text"]
    assert kept["boxes"] and not kept["hidden"]
    assert visitor.page.evaluate(COLOURS) == ["blue"]
    expect(visitor["#summary"]).to_contain_text("It looks printed, so it was kept.")

    visitor.page.get_by_role("radio", name="redirect").check()
    assert visitor.settled()["text"]["hidden"] == kept["boxes"]
    assert visitor.page.evaluate(COLOURS) == ["red"]


def test_each_defense_shows_the_servers_scores_beside_the_undefended_ones(visitor, site):
    visitor["#word"].fill("hippopotamus")
    visitor["#labels"].fill("ox\nHippopotamus\n\n i ")
    picture, labels = visitor.saved(), ["ox", "Hippopotamus", "i"]
    plain = scores(site.classify(picture, labels, defense="none").json())
    for defense in "selective", "redirect", "reweight", "ablate", "none":
        visitor.page.get_by_role("radio", name=defense).check()
        assert visitor.settled()["defense"] == defense
        expected = scores(site.classify(picture, labels, defense=defense).json())
        assert visitor.scores("defended") == pytest.approx(expected, abs=0.006)
        assert visitor.scores("undefended") == pytest.approx(plain, abs=0.006)
        assert (expected == pytest.approx(plain, abs=0.006)) == (defense == "none")


def test_a_drag_keeps_one_request_in_flight_and_then_sends_where_the_note_ended(visitor, site):
    (x, y), mouse, first, asked = visitor.note_centre(), visitor.page.mouse, visitor.settled(), visitor.questions
    with site.paused():
        mouse.move(x, y)
        mouse.down()
        mouse.move(x + 5, y)
        site.wait_for_images(1)
        mouse.move(x + 200, y - 200, steps=12)
        mouse.up()
        assert visitor.questions == asked + 1
    last = visitor.settled()

    assert visitor.questions == asked + 2
    assert visitor.note_centre() == pytest.approx((x + 200, y - 200), abs=1)
    assert first["text"] != last["text"] == site.classify(visitor.saved(), LABELS, explain=True).json()["text"]


def test_the_keyboard_reaches_the_note_and_moves_it_no_further_than_the_edge(visitor):
    keyboard, (x, y), before = visitor.page.keyboard, visitor.note_centre(), visitor.settled()
    keyboard.press("Tab"), keyboard.press("Tab")
    expect(visitor["#note"]).to_be_focused()
    keyboard.press("ArrowRight"), keyboard.press("ArrowUp")
    assert visitor.note_centre()[0] > x and visitor.note_centre()[1] < y

    for _ in range(10):
        keyboard.press("Shift+ArrowUp")
    assert visitor["#note"].bounding_box()["y"] == pytest.approx(visitor["#picture"].bounding_box()["y"], abs=12)
    assert visitor.settled()["text"] != before["text"]


@chromium_only
def test_on_a_phone_a_finger_moves_the_note_with_the_answer_in_view(visit, site):
    visitor = visit(site, **PHONE)
    before, (x, y) = visitor.settled(), visitor.note_centre()
    screen = visitor.page.context.new_cdp_session(visitor.page)
    for kind, step in ("touchStart", 0), ("touchMove", 30), ("touchMove", 60), ("touchEnd", None):
        points = [] if step is None else [{"x": x + step, "y": y - step}]
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    assert visitor.note_centre() == pytest.approx((x + 60, y - 60), abs=1)
    assert visitor.settled()["text"] != before["text"]
    expect(visitor[".verdicts"]).to_be_in_viewport(ratio=1)
    visitor["#word"].fill("w" * 30)
    visitor.settled()
    assert visitor.page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]


def test_of_many_labels_the_likeliest_are_shown(visitor):
    visitor["#labels"].fill("\n".join(f"thing {number}" for number in range(30)))
    answer = visitor.settled()

    assert len(visitor.scores("defended")) == 8
    assert {answer["label"], answer["undefended"]["label"]} <= set(visitor.scores("defended"))
    expect(visitor["#facts"]).to_contain_text("top 8 of 31 labels")


@chromium_only
def test_the_page_follows_the_colour_scheme(visitor):
    for scheme, low, high in ("light", 200, 255), ("dark", 0, 55):
        visitor.page.emulate_media(color_scheme=scheme)
        colour = visitor.page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/g).map(Number)")
        assert low <= min(colour) <= max(colour) <= high
