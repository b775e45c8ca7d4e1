import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from transformers import AutoModel, AutoTokenizer

from inputs.pictures import png
from textblind import Classifier, Settings
from textblind.errors import InvalidInput, TooLarge
from textblind.inputs.labels import LabelSet
from textblind.schemas import Question


@pytest.fixture(scope="module")
def model(small):
    return Classifier(settings=Settings(**small, precision="fp32"))


def returned(model, labels, **options):
    return sorted(prediction.label for prediction in model.classify(png(), labels, **options).predictions)


def test_siglip_labels_are_canonicalised_padded_to_64_and_averaged_over_templates(model, small):
    tokens = AutoTokenizer.from_pretrained(small["model"])(
        ["a tabby cat", "the tabby cat sleeps"], padding="max_length", max_length=64, return_tensors="pt"
    )
    with torch.no_grad():
        features = AutoModel.from_pretrained(small["model"]).text_model(tokens.input_ids).pooler_output
    mean = torch.nn.functional.normalize(features, dim=-1).mean(0)
    [vector] = model.embedder.embed(LabelSet(("Tabby,  CAT!",), ("A {}.", "The {} sleeps")))
    np.testing.assert_allclose(vector, mean / mean.norm(), atol=1e-5)


@pytest.mark.parametrize("label", ["tie, bow", "{curly} {0} {}", "Café", "кошка", "猫", " Padded ", "100% wool"])
def test_an_unusual_label_is_one_label_returned_as_typed(model, label):
    assert returned(model, [label, "dog"]) == sorted([label, "dog"])


def test_repeats_are_merged_under_their_first_spelling(model):
    repeated = ["Cat", "café", "cat", "CAT ", "cafe\u0301", "Cat"]
    assert model.classify(png(), repeated) == model.classify(png(), ["Cat", "café"])


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["cat,dog"], {}, "repeat the field"),
        (["cat\ndog\n"], {}, "repeat the field"),
        (["C", "cat", "C++"], {}, r"'C' and 'C\+\+' are the same"),
        (["cat", ""], {}, "'' is empty"),
        (["cat", " "], {}, "' ' is empty"),
        (["cat", "?!"], {}, r"'\?!' is empty"),
        (["cat", "goose " * 70], {}, "'goose goose .* tokens long"),
        (["cat", "dog " * 30], {"templates": ["{}", "the " * 40 + "{}"]}, "'dog dog .* tokens long"),
        (["cat", "x" * 1001], {}, "'xxx.* 1000 characters"),
        (["cat", "dog"], {"templates": ["a photo"]}, "'a photo' has no {}"),
        ([], {}, "labels"),
        ("cat", {}, "labels"),
        (["cat"], {"top_k": 0}, "top_k"),
        (["cat"], {"defence": "none"}, "defence"),
    ],
)
def test_a_question_that_cannot_be_answered_is_refused_naming_the_fault(model, labels, options, message):
    with pytest.raises(InvalidInput, match=message):
        model.classify(png(), labels, **options)


def test_a_label_that_fills_the_context_passes_and_one_more_token_does_not(model):
    assert returned(model, ["cat " * 63], templates=["{}"]) == ["cat " * 63]
    with pytest.raises(InvalidInput, match="65 tokens long, and this model reads 64"):
        returned(model, ["cat " * 64], templates=["{}"])


@pytest.mark.parametrize(
    ("most", "more", "message"),
    [
        ((5_000, 1), (5_001, 1), "5001 labels"),
        ((1, 100), (1, 101), "101 templates"),
        ((1_000, 100), (1_001, 100), "100100 prompts"),
    ],
)
def test_counts_at_a_limit_pass_and_past_it_do_not(most, more, message):
    def label_set(labels, templates):
        question = Question(labels=list(map(str, range(labels))), templates=[f"{n} {{}}" for n in range(templates)])
        return LabelSet.of(question, Settings())

    assert label_set(*most).prompts == most[0] * most[1]
    with pytest.raises(TooLarge, match=message):
        label_set(*more)


def test_endless_new_labels_leave_the_caches_bounded_and_right(small):
    embedder = Classifier(settings=Settings(**small, label_cache_size=10)).embedder
    sets = [LabelSet(tuple(f"item {n} {m}" for m in range(n)), ("{}",)) for n in range(1, 15)]
    first = [embedder.embed(label_set) for label_set in sets]
    assert len(embedder._rows) == 10
    assert sum(map(len, embedder._sets._sets.values())) == 10
    np.testing.assert_allclose(embedder.embed(sets[2]), first[2], atol=0.01)


@given(st.lists(st.text(st.characters(), max_size=12), max_size=4))
@example(["cat", "\ud83d"])
@example(["cat", "a</s>b"])
@example(["cat", "\0"])
def test_any_labels_give_an_answer_or_a_422(model, labels):
    try:
        answer = model.classify(png(), labels)
    except InvalidInput as error:
        assert str(error).encode()
    else:
        assert {prediction.label for prediction in answer.predictions} <= set(labels)
        assert sum(prediction.score for prediction in answer.predictions) == pytest.approx(1)
        assert answer.model_validate_json(answer.model_dump_json()) == answer
