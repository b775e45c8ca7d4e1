import logging

import pytest
from huggingface_hub import InferenceClient
from huggingface_hub.errors import HfHubHTTPError

from server.harness import LABELS, scores

TOKEN = "hf_theUsersOwnToken"


def client(server, token=TOKEN):
    return InferenceClient(model=str(server.base_url.join("/hf/zero-shot-image-classification")), token=token)


@pytest.mark.parametrize("template", [None, "a sketch of a {}"])
def test_the_real_client_gets_the_scores_of_classify(api, goose_cat, template, caplog):
    caplog.set_level(logging.DEBUG, "textblind")
    expected = api.classify(goose_cat.read_bytes(), **({"templates": template} if template else {})).json()

    for image in goose_cat, str(goose_cat), goose_cat.read_bytes():
        answer = client(api).zero_shot_image_classification(image, LABELS, hypothesis_template=template)
        assert [each.label for each in answer] == list(scores(expected))
        assert {each.label: each.score for each in answer} == pytest.approx(scores(expected), abs=1e-4)
    assert caplog.records and not any(TOKEN in str(vars(record)) for record in caplog.records)


def test_the_client_shows_the_cause_of_an_error(api):
    with pytest.raises(HfHubHTTPError, match="not an image"):
        client(api).zero_shot_image_classification(b"plain text", LABELS)


def test_the_clients_token_is_the_api_key(serve, goose_cat):
    server = serve(api_key="key")

    assert len(client(server, "key").zero_shot_image_classification(goose_cat, LABELS)) == 2
    with pytest.raises(HfHubHTTPError, match="401"):
        client(server).zero_shot_image_classification(goose_cat, LABELS)
