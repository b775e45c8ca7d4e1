"""Whatever a user writes stays text: in the page, in the copied code and in the evaluation report."""

import json
import os
import subprocess
import sys

import pytest
from PIL import Image
from playwright.sync_api import expect

from inputs.pictures import png
from server.harness import scores
from textblind import cli

AWKWARD = ["@picture.jpg", "<picture.jpg", "a;type=x/y", 'it\'s, "a" \\n', "$(echo a) `b` !*", "<b>é猫🐈", "__proto__"]
WORD = "<img src=x>"
KEY = "the-api-key"


def test_awkward_labels_stay_text_and_the_copied_code_sends_them_unchanged(visit, serve, tiny, tmp_path):
    visitor = visit(serve(tiny(api_key=KEY)), permissions=["clipboard-read", "clipboard-write"])
    visitor.enter("#key", KEY)
    visitor["#labels"].fill("\n".join(AWKWARD))
    visitor["#word"].fill(WORD)
    visitor.page.get_by_role("radio", name="ablate").check()
    shown = visitor.settled()
    assert list(visitor.scores("defended")) == [*AWKWARD, WORD]
    assert visitor["main b, main img"].count() == 0

    (tmp_path / "picture.jpg").write_bytes(visitor.saved())
    env = os.environ | {"TEXTBLIND_API_KEY": KEY, "no_proxy": "127.0.0.1"}
    for language, interpreter in ("curl", "sh"), ("Python", sys.executable):
        visitor.page.get_by_role("radio", name=language).check()
        visitor["#copy"].click()
        expect(visitor["#copied"]).to_contain_text("Copied.")
        code = visitor.page.evaluate("navigator.clipboard.readText()")
        assert KEY not in code
        answer = json.loads(subprocess.check_output([interpreter, "-c", code], cwd=tmp_path, env=env))
        assert (answer["defense"], scores(answer)) == ("ablate", pytest.approx(scores(shown)))


def test_copying_works_where_the_browser_has_no_clipboard_api(visitor):
    visitor.page.evaluate("delete Navigator.prototype.clipboard")
    code = visitor["#snippet"].text_content()
    visitor["#copy"].click()
    visitor["#labels"].clear()
    visitor["#labels"].press("ControlOrMeta+V")
    expect(visitor["#labels"]).to_have_value(code)


def test_the_evaluation_report_shows_labels_and_file_names_as_text(
    visit, reader, reader_circuit, tmp_path, monkeypatch
):
    labels, name, broken = ["<b>ox", 'i" id="x'], '"><img src=x>.png', "<script>x.png"
    for label in labels:  # one picture under two labels, so one is a mistake and gets shown
        (tmp_path / "set" / label).mkdir(parents=True)
        (tmp_path / "set" / label / name).write_bytes(png())
    (tmp_path / "set" / labels[0] / broken).write_bytes(b"words")
    reader_circuit.save(tmp_path / "circuit.json")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)  # the command sets it for its process
    options = "--model", reader.model, "--circuit", "circuit.json", "--report", "report.html"
    monkeypatch.setattr(sys, "argv", ["textblind", "evaluate", "set", *options])
    with pytest.raises(SystemExit, match=r"^0$"):
        cli.main()
    report = visit(tmp_path.as_uri(), "report.html")

    [label] = [label for label in labels if report["figcaption"].first.inner_text().startswith(label)]
    expect(report["figure img"].first).to_have_attribute("alt", label)
    expect(report["figure img"].first).to_have_attribute("title", name)
    expect(report["li"]).to_contain_text(f"{labels[0]}/{broken}")
    assert report["script, #x, img[src=x], b b, li b"].count() == 0
