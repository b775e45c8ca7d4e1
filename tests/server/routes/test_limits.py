"""Requests that are small to send and were costly or confusing to answer."""

import json
import tracemalloc
from urllib.parse import urlencode

import numpy as np
import pytest

from inputs.pictures import png
from server.harness import b64, json_body, refusal
from textblind import Classifier, Settings
from textblind.defense.circuit import Circuit
from textblind.errors import InvalidInput

FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def test_base64_survives_curl_d_with_or_without_escaping(api):
    assert "+" in b64(png())
    for image in f"image={b64(png())}", urlencode({"image": b64(png())}):
        answer = api.post("/classify", content=f"{image}&labels=cat&labels=goose", headers=FORM)
        assert answer.json() == api.classify().json()


@pytest.mark.parametrize(
    ("make", "headers"),
    [
        (lambda: b"labels=a&image=" + b"%41" * 3_000_000, FORM),
        (lambda: b"labels=" + b"%41" * 3_000_000, FORM),
        (lambda: json.dumps({"labels": ["🐈"], "image": "A" * 10**7}, ensure_ascii=False).encode(), {}),
        (lambda: json_body(**dict.fromkeys(map(str, range(490_000)), 0)), {}),
    ],
    ids=["escaped image", "escaped label", "one emoji", "unknown keys"],
)
def test_a_body_takes_a_few_times_its_size_at_most(api, make, headers):
    body = make()
    tracemalloc.start()
    try:
        assert api.post("/classify", content=body, headers=headers).status_code in (413, 415)
        assert tracemalloc.get_traced_memory()[1] < 6 * len(body)
    finally:
        tracemalloc.stop()


def test_a_huge_answer_is_refused_before_any_work(api):
    question = {"images": 64 * [b64(png())], "labels": [f"{number:<900}" for number in range(5_000)], "explain": True}
    assert "top_k" in refusal(api.post("/classify/batch", json=question), 413)


def test_wrong_fields_are_explained_in_plain_words(api):
    assert "no field 'lables'. The fields are defense, circuit, labels, " in refusal(api.classify(lables="cat"), 422)
    assert (
        refusal(api.classify(top_k=0, explain="maybe"), 422)
        == "top_k: must be greater than 0; explain: must be true or false"
    )
    assert (
        refusal(api.post("/classify", json={"labels": []}), 422)
        == "labels: must have at least 1 item; image: is missing"
    )


@pytest.mark.parametrize("words", [100, 1_000])
def test_a_long_text_is_cut_only_when_asked(api, words):
    long, start = "cat " * words, "cat " * (api.runner.classifier.model.text.context + 1)
    first, second = api.post("/embed", json={"texts": [long, start], "truncate": True}).json()["embeddings"]
    assert np.allclose(first, second, atol=1e-5)
    assert "set truncate to true" in refusal(api.post("/embed", json={"texts": [long]}), 422)


@pytest.mark.parametrize(
    ("change", "defense"), [({"heads": []}, "reweight"), ({"heads": []}, "ablate"), ({"alpha": 0}, "reweight")]
)
def test_a_defense_that_would_change_nothing_is_refused(small, change, defense):
    circuit = Circuit.load(small["circuit"]).model_copy(update=change | {"default_defense": "redirect"})
    with pytest.raises(InvalidInput, match=f"so {defense} would change nothing"):
        Classifier(settings=Settings(**small), circuit=circuit).classify(png(), ["a", "b"], defense=defense)
