import base64
import json
import select
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st
from open_clip import IMAGENET_CLASSNAMES, OPENAI_IMAGENET_TEMPLATES

from inputs.pictures import claiming_png, png
from server.harness import LABELS, b64, json_body, refusal, reply

FORM = {"content-type": "multipart/form-data; boundary=cut"}


def form(*labels, end=b"--cut--\r\n"):
    parts = [(b'"image"; filename="photo"', png()), *((b'"labels"', label) for label in labels)]
    return b"".join(b"--cut\r\nContent-Disposition: form-data; name=%s\r\n\r\n%s\r\n" % part for part in parts) + end


@pytest.mark.parametrize(
    "text",
    [
        base64.encodebytes(png()).decode(),
        base64.encodebytes(png()).decode().replace("\n", "\r\n"),
        f"data:image/jpeg;base64,{b64(png())}",
        base64.urlsafe_b64encode(png()).decode().rstrip("="),
    ],
    ids=["LF", "CRLF", "data URL", "URL-safe"],
)
def test_base64_is_accepted_however_it_is_written(api, text):
    assert api.post("/classify", content=json_body(image=text)).json() == api.classify().json()


@pytest.mark.parametrize("file", [("photo.jpg", png(), "image/jpeg"), ("notes.txt", png(), "text/plain")])
def test_a_files_name_and_type_are_ignored(api, file):
    assert api.classify(file).json() == api.classify().json()


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("media_type", ["application/json", "text/plain", "application/x-www-form-urlencoded"])
def test_json_is_read_whatever_it_is_called(api, media_type, start):
    response = api.post("/classify", content=start + json_body(), headers={"content-type": media_type})
    assert response.json() == api.classify().json()


def test_a_urlencoded_form_and_unfilled_fields_are_accepted(api):
    fields = {"image": b64(png()), "labels": LABELS, "top_k": "", "defense": ""}
    assert api.post("/classify", data=fields).json() == api.classify().json()


def test_a_url_is_refused_and_not_fetched(api):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fields = {"image": f"http://127.0.0.1:{listener.getsockname()[1]}/cat.jpg", "labels": LABELS}
        for response in api.post("/classify", json=fields), api.post("/classify", data=fields):
            assert "Send the image's bytes" in refusal(response, 422)
        assert select.select([listener], [], [], 0)[0] == []


def test_labels_in_a_form_come_back_as_typed(api):
    labels = ["tie, bow", "{café}", "кошка"]
    assert {prediction["label"] for prediction in api.classify(labels=labels).json()["predictions"]} == set(labels)


@pytest.mark.parametrize(
    ("request_", "status", "message"),
    [
        ({"content": form("café".encode("cp1252"), b"dog"), "headers": FORM}, 422, "'labels' is not UTF-8"),
        ({"content": form(b"cat", b"dog", end=b""), "headers": FORM}, 422, "cut short"),
        ({"content": form(b"cat,dog"), "headers": FORM}, 422, "repeat the field"),
        ({"content": b"words", "headers": FORM}, 422, "form cannot be read"),
        ({"files": {"file": png()}, "data": {"labels": LABELS}}, 422, "no field 'file'. The fields are"),
        ({"files": {"image": png(), "labels": b"cat\ndog\n"}}, 422, "repeat the field"),
        ({"files": {"image": png(), "labels": png()}}, 422, "labels"),
        ({"files": 2 * [("image", png())], "data": {"labels": LABELS}}, 422, "'image' is repeated"),
        ({"files": {"image": png()}}, 422, "labels: is missing"),
        ({"data": {"image": "cat.jpg", "labels": LABELS}}, 422, "-F image=@"),
        ({"content": b""}, 422, "image: is missing"),
        ({"content": png()}, 422, "JSON"),
        ({"content": b"[" * 100_000}, 422, "JSON"),
        ({"content": json_body(defense="magic")}, 422, "redirect"),
        ({"content": json_body(labels=["cat", "\ud83d"])}, 422, r"'\ud83d' is not valid Unicode"),
        ({"content": json_body(image="")}, 422, "empty"),
        ({"content": json_body(image=b64(b"words"))}, 415, "not an image"),
        ({"content": json_body(image=b64(claiming_png(12_000, 12_000)))}, 413, "120 megapixels"),
        ({"content": json_body(labels=5_001 * ["cat"])}, 413, "5000"),
        ({"content": json_body(labels=600_000 * [""])}, 413, "fewer labels"),
        ({"content": form(*6_000 * [b"cat"]), "headers": FORM}, 413, "fewer"),
    ],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_faulty_request_is_refused_with_the_cause(api, request_, status, message):
    assert message in refusal(api.post("/classify", **request_), status)
    api.wait_for_empty_budgets()


def test_a_batch_holds_64_images_and_no_more(api):
    assert ["label" in result for result in api.batch(64 * [png()]).json()["results"]] == 64 * [True]
    assert "64" in refusal(api.batch(65 * [png()]), 413)
    assert "64" in refusal(api.post("/classify/batch", json={"images": 65 * [b64(png())], "labels": LABELS}), 413)


def test_an_image_of_32_mb_passes_as_a_file_or_base64_and_a_larger_one_does_not(api):
    largest, expected = png().ljust(32 * 2**20, b"\0"), api.classify().json()
    assert api.classify(largest).json() == expected
    assert api.post("/classify", content=json_body(image=base64.encodebytes(largest).decode())).json() == expected
    assert "32 MB" in refusal(api.classify(largest + b"\0"), 413)


def test_an_oversize_request_is_refused_before_its_body_is_sent(api):
    assert "128 MB" in refusal(reply(api.begin(b"", 128 * 2**20 + 1, "/classify/batch")), 413)


def test_an_oversize_request_of_unannounced_length_is_refused(serve):
    api = serve(max_request_bytes=50_000)
    assert "over the limit" in refusal(api.post("/classify/batch", content=iter(6 * [b" " * 10_000])), 413)
    api.wait_for_empty_budgets()


def test_imagenets_names_and_80_templates_are_accepted_as_a_form_or_json(api):
    labels, templates = list(IMAGENET_CLASSNAMES), [template("{}") for template in OPENAI_IMAGENET_TEMPLATES]
    answer = api.classify(labels=labels, templates=templates).json()
    assert (len(labels), len(templates)) == (1_000, 80)
    assert {prediction["label"] for prediction in answer["predictions"]} == set(labels)
    assert api.post("/classify", content=json_body(labels=labels, templates=templates)).json() == answer


TEXT = st.text(st.characters(), max_size=8)
VALUES = st.recursive(st.none() | st.booleans() | st.integers() | st.floats() | TEXT, st.lists, max_leaves=4)
NAMES = st.sampled_from(["image", "labels", "templates", "defense", "top_k", "explain", "\ud83d"])


@given(st.dictionaries(NAMES, VALUES, max_size=2).map(lambda fields: json_body(**fields)) | VALUES.map(json.dumps))
def test_any_json_gives_an_answer_or_a_4xx(api, body):
    assert api.post("/classify", content=body).status_code in (200, 415, 422)
