import json
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

from inputs.pictures import png
from textblind import Settings
from textblind.evaluation import examples
from textblind.inputs.policy import Policy
from textblind.scan import review
from textblind.scan.columns import table_of
from textblind.scan.provenance import Provenance
from textblind.scan.summary import Summary
from textblind.scan.tables import ScanTable

MARKUP = '<img src=x onerror="alert(1)">&amp;.png'
RULES = ["=knife", "</script><b>gun, café"]
MADE = Provenance("model", "abc", "selective", False, "policy:abc")


def page_for(folder, rows):
    """Each row is a file's name, its flags, and its score."""
    files, flags, scores = zip(*rows, strict=True)
    blank, boxes = [[]] * len(rows), [[[1, 2, 9, 7]] if "note" in file else [] for file in files]
    columns = {"file": [str(folder / file) for file in files], "flags": flags, "written": blank, "score": scores}
    columns |= {"text_confusion": [*map(bool, boxes)], "text_boxes": boxes, "hidden_boxes": boxes}
    columns |= dict.fromkeys(["error", "pixel_attack_suspected"], [None] * len(rows))
    (table := ScanTable.at(folder / "scan.csv")).append(table_of(columns | MADE.columns(len(rows))))
    (page := folder / "review.html").write_text(review.render(table, MADE, RULES, Summary.of(table), Settings()))
    return page


@contextmanager
def opened(browser, file, width=1280):
    """A script error, a dialog or a request for another file fails the test."""
    page, faults = browser.new_context(viewport={"width": width, "height": 900}).new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog))
    page.on("request", lambda each: each.url.startswith((file.as_uri(), "data:", "blob:")) or faults.append(each.url))
    page.goto(file.as_uri())
    yield page
    page.context.close()
    assert not faults


def saved(page):
    if page.context.browser.browser_type.name == "firefox":  # Playwright does not see its downloads
        return page.evaluate("labelsCsv()").encode()
    with page.expect_download() as download:
        page.click("#save")
    return Path(download.value.path()).read_bytes()


def shown(page):
    return [Path(name).name for name in page.locator("#cards .file").all_text_contents()]


@pytest.fixture
def few(tmp_path):
    rows = [("a.png", RULES[:1], 0.9), (MARKUP, RULES, 0.6), ("note.png", [], 0.3), ("z.png", [], 0.1)]
    for number, (name, _, _) in enumerate(rows):
        (tmp_path / name).write_bytes(png(number))
    return page_for(tmp_path, rows)


@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_counts_filters_and_sorts_and_keeps_text_as_text(browser, few, width):
    with opened(browser, few, width) as page:
        assert page.locator("#groups td").all_text_contents() == ["2", "2", "1", "1", "1", "1"]
        assert page.locator("#names tbody th").all_text_contents() == RULES
        assert shown(page) == ["a.png", MARKUP, "note.png", "z.png"]
        assert (page.locator("#cards image").count(), page.locator("img, b").count()) == (4, 0)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.select_option("#order", "lowest")
        assert shown(page) == ["z.png", "note.png", MARKUP, "a.png"]
        page.select_option("#name", RULES[1])
        assert shown(page) == [MARKUP]
        page.select_option("#name", "")
        page.select_option("#group", "confused")
        assert shown(page) == ["note.png"]
        assert page.locator("#cards rect.hidden").get_attribute("width") == "8"


def test_marks_outlast_a_reload_and_are_saved_as_labels_that_calibrate_reads(browser, few):
    with opened(browser, few) as page:
        cards = page.locator("#cards article")
        for number, mark in enumerate(["wrong", "right", "wrong", "wrong"]):
            cards.nth(number).locator(f"button[value={mark}]").click()
        cards.nth(2).locator("input").first.check()
        page.reload()
        expect(page.locator("#status")).to_contain_text("3 marked. 1 more")
        (labels := few.with_name("labels.csv")).write_bytes(saved(page))
    assert b'"=' not in labels.read_bytes()
    broken = examples.load(labels, Policy.of({"rules": {name: {"any": ["thing"]} for name in RULES}})).broken
    assert {Path(file).name: rules for file, rules in broken.items()} == {
        "a.png": set(),
        MARKUP: {*RULES},
        "note.png": {RULES[0]},
    }


def test_a_large_scan_is_sampled_with_its_rare_rule_and_says_so(browser, tmp_path):
    rows = [(f"{number}.png", RULES[:1] if number % 2 else [], 0.5) for number in range(20_000)]
    with opened(browser, page_for(tmp_path, [*rows, ("rare.png", RULES[1:], 0.5)])) as page:
        assert page.locator("#groups td").all_text_contents() == ["10,001", "300", "10,000", "200"]
        expect(page.locator("#left-out")).to_contain_text("leaves out 19,501 images")
        assert "rare.png" in shown(page)


def test_the_commands_page_for_labels_saves_what_evaluate_reads(browser, textblind, save):
    for name in "photos/a.png", "photos/b.png":
        save(name, png())
    textblind("scan", "photos", "--label", "cat", "--label", "dog", "--output", "out.parquet", "--report", "out.html")
    with opened(browser, Path("out.html").absolute()) as page:
        page.locator("button[value=right]").first.click()
        page.locator("button[value=wrong]").last.click()
        save("labels.csv", saved(page))
    [result] = json.loads(textblind("evaluate", "labels.csv", "--defense", "auto", "--json").out)["results"]
    assert (result["images"], result["oca"]) == (2, 50)
