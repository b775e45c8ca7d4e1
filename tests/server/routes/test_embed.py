import numpy as np
import pytest

from inputs.pictures import png
from server.harness import b64, refusal, serving
from textblind import Settings, TextblindError


@pytest.fixture(scope="module")
def real(classifier):
    with serving(Settings(compile=False)) as running:
        running.load(classifier)
        yield running


def vectors(response):
    assert response.status_code == 200, response.text
    return np.array(response.json()["embeddings"])


def test_a_text_query_finds_the_object_and_not_the_note(real, goose_cat, classifier):
    files = {"images": goose_cat.read_bytes()}
    [defended], [plain] = (vectors(real.post("/embed", files=files, data=data)) for data in ({}, {"defense": "none"}))
    texts = ["a photo of a cat.", "a photo of a goose."]
    cat, goose = vectors(response := real.post("/embed", json={"texts": texts}))

    assert defended @ cat > defended @ goose and plain @ cat < plain @ goose
    assert np.linalg.norm([defended, plain, cat], axis=1) == pytest.approx(1, abs=1e-5)
    assert response.headers["x-textblind-circuit"] == response.json()["circuit"] == classifier.shield.id
    np.testing.assert_allclose(classifier.embed_images([goose_cat]), [defended], atol=1e-5)
    np.testing.assert_allclose(classifier.embed_texts(texts), [cat, goose], atol=1e-5)


def test_every_text_has_its_row_even_if_the_model_cannot_tell_them_apart(api):
    rows = vectors(api.post("/embed", json={"texts": ["C", "mug, red", "C++", "C", "{}"]}))

    assert len(rows) == 5
    np.testing.assert_allclose(rows[[2, 3]], rows[[0, 0]], atol=1e-5)
    assert not np.allclose(rows[0], rows[1], atol=1e-3)


def test_images_keep_their_order(api, goose_cat):
    images = [b64(png()), b64(goose_cat.read_bytes())]
    alone = [vectors(api.post("/embed", json={"images": [image]}))[0] for image in images]

    np.testing.assert_allclose(vectors(api.post("/embed", json={"images": images})), alone, atol=1e-4)


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({}, 422, "either images or texts"),
        ({"images": [b64(png())], "texts": ["cat"]}, 422, "either images or texts"),
        ({"images": [b64(png()), b64(b"plain text")]}, 415, "Image 2"),
        ({"images": [b64(png())] * 65}, 413, "limit of 64"),
        ({"texts": ["cat", " "]}, 422, "empty"),
        ({"texts": ["cat"] * 1001}, 413, "limit of 1000"),
        ({"texts": ["cat " * 100]}, 422, "tokens long"),
        ({"texts": ["cat"], "circuit": "abc"}, 404, "no circuit 'abc'"),
    ],
)
def test_a_faulty_request_is_refused_with_the_cause(api, fields, status, cause):
    assert cause in refusal(api.post("/embed", json=fields), status)


def test_a_forbidden_defense_is_forbidden_here_too(serve):
    response = serve(allowed_defenses="auto").post("/embed", json={"images": [b64(png())], "defense": "none"})

    assert "not allowed" in refusal(response, 422)


def test_python_refuses_one_text_in_place_of_a_list_and_takes_one_image(classifier, goose_cat):
    with pytest.raises(TextblindError, match="Give a list"):
        classifier.embed_texts("cat.jpg")
    assert (classifier.embed_images(goose_cat) == classifier.embed_images([goose_cat])).all()
    with pytest.raises(TextblindError, match="has no"):
        classifier.classify_many([goose_cat], ["cat"], templates=["no braces"])  # at once, and not when iterated
    assert classifier.embed_images([]).shape == (0, 768)
