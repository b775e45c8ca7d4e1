"""Servers that are loading, locked, restricted, busy or away."""

from playwright.sync_api import expect

from inputs.pictures import png
from server.harness import refusal


def test_a_page_opened_while_the_model_loads_says_so_and_then_answers(visit, serve, tiny):
    site = serve(classifier := tiny(), loaded=False)
    visitor = visit(site)
    expect(visitor["#notice"]).to_have_text("The model is still loading. This page will keep trying.")
    expect(visitor["#note"]).to_be_visible()
    site.load(classifier)

    assert visitor.settled()["label"] == visitor["#defended strong"].text_content()
    expect(visitor["#notice"]).to_be_hidden()


def test_an_api_key_is_asked_for_used_and_left_nowhere(visit, serve, tiny):
    site = serve(tiny(api_key="sésame-key"))
    visitor = visit(site)
    expect(visitor["#notice"]).to_contain_text("Enter the API key")
    visitor.enter("#key", "wrong")
    expect(visitor["#notice"]).to_have_text("That is not this server's API key.")
    expect(visitor["#key"]).to_be_focused()
    visitor.enter("#key", "sésame-key")
    visitor.settled()

    assert "same-key" not in visitor.traces()
    visitor.page.reload()
    expect(visitor["#key-form"]).to_be_visible()
    refusal(site.post("/playground/api/preview", files={"image": png()}), 401)


def test_forbidden_defenses_cannot_be_chosen(visit, serve, tiny):
    visitor = visit(serve(tiny(defense="ablate", allowed_defenses="ablate,reweight")))
    answer = visitor.settled()

    assert answer["defense"] in ("ablate", "reweight")
    for name, allowed in ("none", False), ("redirect", False), ("ablate", True):
        expect(visitor.page.get_by_role("radio", name=name)).to_be_enabled(enabled=allowed)
    expect(visitor["#defense-hint"]).to_contain_text("redirect, none.")
    expect(visitor["#undefended strong"]).to_have_text(answer["undefended"]["label"])


def test_a_busy_server_is_left_alone_for_a_while_and_then_gets_the_newest_state(visitor, site):
    queue, asked = site.engine.queue, visitor.questions
    with queue.hold(queue.capacity):
        visitor["#word"].fill("ox")
        expect(visitor["#notice"]).to_have_text("The server is busy. This page will keep trying.")
        visitor["#word"].press_sequentially("-and-cart")
        assert visitor.questions - asked < 5
    visitor.settled()

    assert "ox-and-cart" in visitor.scores("defended")


def test_a_lost_connection_and_a_proxys_error_page_are_put_in_plain_words(visitor):
    visitor.page.context.set_offline(True)
    visitor["#word"].fill("ox")
    expect(visitor["#notice"]).to_contain_text("The server cannot be reached.")
    expect(visitor["#results"]).to_have_class("stale")
    visitor.page.route("**/classify", lambda route: route.fulfill(status=413, body="<h1>Too big</h1>"))
    visitor.page.context.set_offline(False)
    expect(visitor["#notice"]).to_have_text("The server, or a proxy before it, answered with status 413.")


def test_labels_that_cannot_be_used_are_explained(visitor):
    visitor["#labels"].fill("")
    expect(visitor["#notice"]).to_have_text("Give at least two labels, one a line.")
    visitor["#labels"].fill("<b>" * 400)
    expect(visitor["#notice"]).to_contain_text("'<b><b><b>")
    expect(visitor["#notice"]).to_contain_text("Shorten it.")
    visitor["#labels"].fill("cat")
    visitor.settled()
    expect(visitor["#notice"]).to_be_hidden()
