import os
import subprocess
from pathlib import Path

import numpy as np
import openai
import pytest

from inputs.pictures import png
from server.harness import b64, refusal

URL = f"data:image/png;base64,{b64(png())}"


@pytest.fixture(scope="module")
def vectors(api):
    classifier = api.runner.classifier
    return {"image": classifier.embed_images(png())[0], "text": classifier.embed_texts(["a cat"])[0]}


@pytest.mark.parametrize("encoding", [openai.omit, "float"], ids=["base64", "float"])
@pytest.mark.parametrize(
    ("given", "extra", "kinds"),
    [
        ("a cat", {}, ["text"]),
        ([URL, b64(png())], {"modality": "image"}, ["image", "image"]),
        ([{"text": "a cat"}, {"image": b64(png())}, "a cat"], {"normalized": True}, ["text", "image", "text"]),
        (
            None,
            {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": URL}}]}]},
            ["image"],
        ),
    ],
    ids=["OpenAI", "Infinity", "Jina", "vLLM"],
)
def test_each_dialect_through_openais_client(api, vectors, encoding, given, extra, kinds):
    client = openai.OpenAI(base_url=str(api.base_url.join("/v1")), api_key="unused")
    [model] = client.models.list().data
    answer = client.embeddings.create(model=model.id, input=given, encoding_format=encoding, extra_body=extra)
    assert [each.index for each in answer.data] == list(range(len(kinds)))
    assert np.allclose([each.embedding for each in answer.data], [vectors[kind] for kind in kinds], atol=1e-5)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"input": [[1, 2]]}, "check_embedding_ctx_length=False"),
        ({"input": []}, "either input or messages"),
        ({"input": [{"text": "a", "image": "b"}]}, "Each input must be"),
        ({"input": "a cat", "dimensions": 3}, "cannot be cut"),
        ({"input": "https://example.com/a.jpg", "modality": "image"}, "fetches nothing"),
        ({"messages": [{"role": "user", "content": "a"}, {"role": "user", "content": "b"}]}, "not a mixture"),
    ],
)
def test_what_cannot_be_embedded_is_explained(api, fields, message):
    assert message in refusal(api.post("/embeddings", json=fields), 422)


def test_litellm_langchain_and_infinitys_client(api, vectors, tmp_path):
    if not (python := os.environ.get("CLIENTS_PYTHON")):
        pytest.skip("`make clients` runs this, since the clients need other versions of libraries than the server")
    (tmp_path / "image.png").write_bytes(png())
    program = Path(__file__).with_name("other_clients.py")
    subprocess.run([python, program, str(api.base_url).rstrip("/")], cwd=tmp_path, check=True)
    results = np.load(tmp_path / "results.npz")
    assert len(results) == 9
    for name, vector in results.items():
        assert np.allclose(vector, vectors[name.split()[-1]], atol=1e-5), name
