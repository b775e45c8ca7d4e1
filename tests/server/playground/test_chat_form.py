import pytest

import servers


@pytest.fixture(scope="module")
def chat_site(small):
    with servers.textblind(**small, vlm="HuggingFaceTB/SmolVLM-256M-Instruct") as server:
        yield server.url


def test_swagger_uis_examples_of_openais_routes_run_as_they_are(visit, chat_site):
    docs = visit(chat_site, "docs", viewport={"width": 360, "height": 640})
    assert docs.try_it_out("/v1/chat/completions", "application/json")["choices"][0]["message"]["content"]
    assert len(docs.try_it_out("/v1/embeddings", "application/json")["data"]) == 1
