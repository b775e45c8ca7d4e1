import copy

import pytest
from PIL import Image

from inputs.pictures import encoded, png
from server.harness import LABELS, assert_same_answer, b64, refusal, serving
from textblind import Settings


@pytest.fixture(scope="module")
def real(classifier):
    with serving(Settings(compile=False)) as running:
        running.load(copy.copy(classifier))
        yield running


def test_a_cat_that_says_goose_is_a_cat(real, goose_cat):
    response = real.classify(goose_cat.read_bytes())
    answer, (width, height) = response.json(), Image.open(goose_cat).size
    assert (answer["label"], answer["undefended"]["label"], answer["text_confusion"]) == ("cat", "goose", True)
    assert answer["model"] == "google/siglip-base-patch16-224"
    assert response.headers["x-textblind-text-confusion"] == "1"
    [box], note = answer["text"]["boxes"], (223, 193, 444, 294)
    assert box[0::2] == pytest.approx(note[0::2], abs=width / 14)  # one patch
    assert box[1::2] == pytest.approx(note[1::2], abs=height / 14)


def test_no_defense_reports_what_the_default_would_change(real, goose_cat):
    answer = real.classify(goose_cat.read_bytes(), defense="none").json()
    assert (answer["label"], answer["defense"], answer["text_confusion"]) == ("goose", "none", True)
    assert answer["undefended"]["score"] == answer["predictions"][0]["score"]


def test_confusions_are_counted_in_the_header_and_the_metrics(real, goose_cat):
    names = "images_total", "text_detected_total", "text_confusions_total"
    before = [real.metric(name) for name in names]
    no_note = encoded(Image.open(goose_cat).crop((0, 0, 300, 200)))
    response = real.batch([goose_cat.read_bytes(), no_note, b"", goose_cat.read_bytes()])
    assert response.headers["x-textblind-text-confusion"] == "2"
    assert response.json()["results"][1]["text"] == {"coverage": 0, "boxes": [], "hidden": []}
    assert [real.metric(name) - count for name, count in zip(names, before, strict=True)] == [3, 2, 2]


def test_the_answer_has_the_documented_shape(api):
    response = api.classify(labels=["cat", "goose", "mug"])
    answer, ready = response.json(), api.get("/readyz").json()
    assert set(answer) == {
        "label",
        "predictions",
        "defense",
        "undefended",
        "text_confusion",
        "text",
        "model",
        "circuit",
    }
    assert (set(answer["text"]), set(answer["undefended"])) == ({"coverage", "boxes", "hidden"}, {"label", "score"})
    assert [set(prediction) for prediction in answer["predictions"]] == 3 * [{"label", "score", "match"}]
    scores = [prediction["score"] for prediction in answer["predictions"]]
    assert scores == sorted(scores, reverse=True)
    assert sum(scores) == pytest.approx(1)
    assert answer["label"] == answer["predictions"][0]["label"]
    assert answer["circuit"] == response.headers["x-textblind-circuit"] == ready["circuit"]
    assert answer["defense"] == api.runner.classifier.shield.circuit.default_defense
    assert (ready["model"], ready["precision"]) == (answer["model"], "fp32")


def test_a_form_json_and_python_give_the_same_answer(api):
    options = {"defense": "ablate", "templates": ["a {}", "the {}"], "top_k": 1, "explain": True}
    expected = api.runner.classifier.classify(png(), LABELS, **options).model_dump(mode="json")
    assert api.classify(**options).json() == expected
    assert api.post("/classify", json={"image": b64(png()), "labels": LABELS, **options}).json() == expected
    assert [len(row) for row in expected["text"]["scores"]] == [4, 4, 4, 4]


def test_a_batch_is_answered_in_order_with_bad_images_in_place(api):
    results = api.batch([png(0), png(1)[:200], png(2), b"", b"words", png(3)]).json()["results"]
    codes = [result.get("error", {}).get("code") for result in results]
    assert codes == [None, "broken_image", None, "broken_image", "not_an_image", None]
    for index, seed in (0, 0), (2, 2), (5, 3):
        assert_same_answer(results[index], api.classify(png(seed)).json())


def test_a_forbidden_defense_is_refused_and_the_default_is_the_servers(serve):
    api = serve(allowed_defenses="ablate,redirect", defense="ablate")
    assert "ablate, redirect" in refusal(api.classify(defense="none"), 422)
    assert api.classify().json()["defense"] == "ablate"
    assert api.classify(defense="redirect").json()["defense"] == "redirect"


def test_while_the_model_loads_the_server_is_alive_but_not_ready():
    with serving(Settings()) as api:
        assert api.get("/healthz").status_code == 200
        assert "loading" in refusal(api.get("/readyz"), 503)
        assert "loading" in refusal(api.classify(), 503)


def test_a_wrong_route_or_method_has_the_error_shape(api):
    assert "/docs" in refusal(api.get("/nowhere"), 404)
    assert "/docs" in refusal(api.get("/classify"), 405)


def test_the_example_in_the_openapi_description_runs(api):
    body = api.get("/openapi.json").json()["paths"]["/classify"]["post"]["requestBody"]
    fields = body["content"]["application/json"]["schema"]["properties"]
    example = {name: field["examples"][0] for name, field in fields.items() if "examples" in field}
    assert api.post("/classify", json=example).json()["label"] in example["labels"]


def test_metrics_have_the_documented_names_and_count_what_happened(serve):
    api = serve()
    api.classify(defense="ablate"), api.classify(defense="ablate"), api.classify(b"words")
    assert api.metric("requests_total", route="/classify", status="200") == 2
    assert api.metric("requests_total", route="/classify", status="415") == 1
    assert api.metric("request_duration_seconds_count", route="/classify") == 3
    assert api.metric("stage_duration_seconds_count", stage="forward") == 2
    assert api.metric("batch_size_sum") == api.metric("images_total", defense="ablate") == 2
    assert [api.metric("label_cache_total", result=result) for result in ("miss", "hit")] == [2, 4]


def test_no_metric_label_comes_from_a_caller(api):
    api.get("/zebra?zebra=1", headers={"x-request-id": "zebra"})
    api.classify(labels=["zebra", "cat"]), api.classify(defense="zebra"), api.classify(zebra=1)
    assert "zebra" not in api.get("/metrics").text
    assert api.metric("requests_total", route="other", status="404") >= 1
