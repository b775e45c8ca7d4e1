import json

import pytest

from inputs.pictures import png
from server.harness import b64, refusal

POLICY = {"rules": {"pet": {"any": ["cat", "dog"], "threshold": 0}, "bird": {"any": ["goose"], "threshold": 1}}}


def test_json_a_form_a_file_and_a_batch_give_pythons_answer(api):
    expected, text = api.runner.classifier.check(png(), POLICY).model_dump(mode="json"), json.dumps(POLICY)
    assert expected["flags"] == ["pet"] and "pixel_attack_suspected" in expected
    assert api.post("/check", json={"image": b64(png()), "policy": POLICY}).json() == expected
    assert api.post("/check", files={"image": png()}, data={"policy": text}).json() == expected
    assert api.post("/check", files={"image": png(), "policy": text.encode()}).json() == expected
    good, bad = api.post("/check/batch", json={"images": [b64(png()), "AAAA"], "policy": POLICY}).json()["results"]
    assert (good, bad["error"]["code"]) == (expected, "not_an_image")


@pytest.mark.parametrize(
    ("policy", "status", "message"),
    [
        ({"rules": {"pet": {}}}, 422, "rules.pet.any: is missing"),
        ("stored", 404, "policies"),
        (3, 422, "must be an object"),
    ],
)
def test_a_wrong_policy_is_explained(api, policy, status, message):
    assert message in refusal(api.post("/check", json={"image": b64(png()), "policy": policy}), status)


def test_phrasings_work_in_json_in_a_form_and_in_hugging_faces_format(api):
    labels, image = {"pet": ["cat", "dog"], "bird": ["goose"]}, b64(png())
    expected = api.runner.classifier.classify(png(), labels).model_dump(mode="json")
    assert api.post("/classify", json={"image": image, "labels": labels}).json() == expected
    assert api.classify(labels=json.dumps(labels)).json() == expected
    question = {"inputs": image, "parameters": {"candidate_labels": labels}}
    assert api.post("/hf/zero-shot-image-classification", json=question).json()[0]["label"] == expected["label"]


@pytest.mark.parametrize(
    "path",
    ["/classify", "/classify/batch", "/check", "/check/batch", "/v1/embeddings", "/hf/zero-shot-image-classification"],
)
def test_every_inference_route_takes_a_circuit(api, path):
    def post(circuit):
        image, labels = b64(png()), ["cat", "goose"]
        fields = {"images": [image]} if "batch" in path else {"image": image}
        fields |= {"circuit": circuit} | ({"policy": POLICY} if "check" in path else {"labels": labels})
        others = {
            "v1": {"input": "cat", "circuit": circuit},
            "hf": {"inputs": image, "parameters": {"candidate_labels": labels, "circuit": circuit}},
        }
        return api.post(path, json=others.get(path[1:3], fields))

    active = api.runner.classifier.shield.id
    assert post(active).headers["X-Textblind-Circuit"] == active
    assert "no circuit" in refusal(post("000000000000"), 404)
