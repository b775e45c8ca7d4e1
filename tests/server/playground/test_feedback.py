"""What the page tells its visitor, on a phone too."""

import pytest
from playwright.sync_api import expect

PHONE = {"width": 360, "height": 640}


@pytest.fixture
def phone(visit, site):
    visitor = visit(site, viewport=PHONE)
    visitor.settled()
    return visitor


def test_an_old_answer_does_not_look_current_while_the_server_is_slow(visitor, site):
    with site.paused():
        visitor["#size"].press("ArrowRight")
        expect(visitor["#wait"]).to_have_text("Waiting for the server…")
        expect(visitor["#results"]).to_have_css("opacity", "0.4")
        expect(visitor["#overlay"]).to_have_css("opacity", "0")
    expect(visitor["#wait"]).to_be_hidden()


def test_on_a_phone_labels_wrap_and_errors_are_in_view_until_their_cause_has_gone(phone):
    phone["#labels"].fill("French bulldog\nStaffordshirebullterrier")
    phone["#policy summary"].click()
    phone.settled()
    is_cut = "(cells) => cells.some((cell) => cell.scrollWidth > cell.clientWidth)"
    assert not phone["html, #scores th, .verdict strong"].evaluate_all(is_cut)
    phone["#snippet"].scroll_into_view_if_needed()
    phone.pick(b"words")
    expect(phone["#photo-notice"]).to_be_in_viewport(ratio=1)
    phone["#labels"].fill("")
    expect(phone["#notice"]).to_be_in_viewport(ratio=1)
    phone["#labels"].fill("cat")
    expect(phone[".notice:visible"]).to_have_count(0)


def test_the_sample_and_a_return_from_the_docs_come_with_the_samples_labels(visitor):
    visitor["#labels"].fill("ox\ni")
    visitor["#sample"].click()
    expect(visitor["#labels"]).to_have_value("cat\ndog\nrabbit")
    visitor["#labels"].fill("ox\ni")
    visitor.page.evaluate("addEventListener('unload', () => {})")  # so that the page, with its photo, is not kept
    visitor.page.get_by_role("link", name="API docs").click()
    visitor[".opblock"].first.wait_for()
    visitor.page.go_back()
    expect(visitor["#labels"]).to_have_value("cat\ndog\nrabbit")


def test_a_note_that_is_a_label_but_for_punctuation_is_that_label(visitor):
    visitor["#word"].fill("Dog!")
    expect(visitor["#scores th"]).to_have_text(["cat", "dog", "rabbit"])
    expect(visitor["#scores .written th"]).to_have_text("dog")


def test_a_policy_shows_each_score_against_its_threshold_and_explains_a_fault(phone):
    phone["#policy summary"].click()
    phone["#policy-text"].fill("rules:\n  <b>x: {any: ox, threshold: 0}\n  y: {any: i, threshold: 1}")
    expect(phone["#policy-summary"]).to_have_text("The photo breaks: <b>x.")
    expect(phone["#rules .result"]).to_have_text(["broken", ""])
    assert phone["#rules u"].evaluate_all("(marks) => marks.map((mark) => mark.style.width)") == ["0%", "100%"]
    phone["#policy-text"].fill("rules:\n  y: {threshold: 1}")
    expect(phone["#policy-notice"]).to_have_text("rules.y.any: is missing")
