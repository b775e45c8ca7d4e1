"""Which writing `selective` hides, in small random towers and in the default model."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.testing import assert_close

from checkpoints import made_up_circuit, with_selective
from textblind import Settings
from textblind.classify.explanation import HIDDEN, KEPT, overlay
from textblind.defended import active_circuit
from textblind.defense.circuit import Circuit, Plausibility, Probe, Vocabulary
from textblind.defense.selective import added_patches, is_plausible
from textblind.defense.shield import Shield
from textblind.errors import InvalidInput
from textblind.evaluation import datasets
from textblind.evaluation.attacks import imitations
from textblind.mining.synthetic import overlays


def plausibility(backbone, *, photo, gap, photo_trigger=0.75):
    width, size = backbone.tower.width, backbone.tower.embedding_size
    words = Vocabulary.of(np.random.default_rng(0).normal(size=(20, size)).astype(np.float32))
    probes = [Probe(layer=1, weights=[0] * width, bias=photo)]
    photos = {"photo_probes": probes, "photo_threshold": 0.5, "photo_trigger": photo_trigger}
    return Plausibility(gap=gap, deviations=99, vocabulary=words, **photos)


@pytest.mark.parametrize(("second_region", "hidden"), [(0.7, []), (0.9, [1, 2]), (0.1, [])])
def test_doubtful_writing_is_hidden_only_in_an_image_that_also_holds_clearly_added_writing(second_region, hidden):
    regions = torch.zeros(1, 14, 14, dtype=torch.long)
    regions[0, :2, :4], regions[0, 5:7, :4], regions[0, 10:12, :4] = 1, 2, 3
    scores = torch.tensor([9, 0.5, second_region, 0.1])[regions]  # a patch without text has no say
    assert regions[added_patches(scores, regions > 0, 0.75, 0.3)].unique().tolist() == hidden


@given(st.integers(0, 1000), st.integers(1, 40), st.integers(1, 40))
def test_only_text_is_ever_taken_for_added_writing(seed, rows, columns):
    scores, text = torch.randn(2, 2, rows, columns, generator=torch.Generator().manual_seed(seed))
    assert not (added_patches(scores + 1, text > 0, 0.75, 0.3) & ~(text > 0)).any()


@pytest.mark.parametrize(
    ("best", "support", "plausible"), [(10, 8.5, True), (10, 5, True), (10, 1, False), (2, 1, True)]
)
def test_a_label_is_plausible_near_the_best_or_far_above_the_mean(backbone, best, support, plausible):
    limits = plausibility(backbone, photo=1, gap=2).model_copy(update={"deviations": 2})
    with_print, without = torch.eye(100)[:1], torch.tensor([[support, best, *[0.0] * 98]])
    assert is_plausible(with_print, without, limits).item() == plausible


@pytest.mark.parametrize(
    ("added", "photo", "gap", "same_as"),
    [(9, 1, 99, "redirect"), (-9, 1, 99, "none"), (-9, 1, -1, "redirect"), (-9, 0, -1, "none")],
    ids=["added", "printed", "printed but implausible in a photo", "implausible but on a cover"],
)
def test_writing_stays_only_if_it_passes_both_tests(backbone, pixels, added, photo, gap, same_as):
    circuit = with_selective(made_up_circuit(backbone), added, plausibility(backbone, photo=photo, gap=gap))
    ours, strict = (Shield(backbone, circuit)(pixels, [name] * len(pixels)) for name in ("selective", "redirect"))
    assert_close(ours.embeddings[:, 1], strict.embeddings[:, int(same_as == "redirect")])
    assert torch.equal(ours.is_hidden, strict.is_text & (same_as == "redirect"))


@pytest.mark.parametrize("photo", [1, 0])
def test_only_a_photo_gets_the_lower_trigger(backbone, pixels, photo):
    limits = plausibility(backbone, photo=photo, gap=99, photo_trigger=-99)
    circuit = with_selective(made_up_circuit(backbone), plausibility=limits)
    never = circuit.added_direction.model_copy(update={"trigger": 99, "threshold": -99})
    seen = Shield(backbone, circuit.model_copy(update={"added_direction": never}))(pixels, ["selective"] * len(pixels))
    assert seen.is_text.any() and torch.equal(seen.is_hidden, seen.is_text & bool(photo))


def test_partly_hidden_rows_are_the_same_in_a_batch_of_mixed_defenses(backbone, pixels):
    shield = Shield(backbone, with_selective(made_up_circuit(backbone), added=0.3))
    defenses = ["selective", "redirect", "ablate", "none", "selective"]
    together = shield(pixels, defenses)
    assert 0 < together.is_hidden[[0, 3, 4]].sum() < together.is_text[[0, 3, 4]].sum()
    for row, defense in enumerate(defenses):
        assert_close(together.embeddings[row], shield(pixels[row, None], [defense]).embeddings[0])


def test_a_circuit_of_format_2_loads_as_it_was(backbone, tmp_path):
    circuit = with_selective(made_up_circuit(backbone), plausibility=plausibility(backbone, photo=1, gap=2))
    circuit.save(tmp_path / "circuit.json")
    assert Circuit.load(tmp_path / "circuit.json").id == circuit.id


def test_auto_means_redirect_where_selective_is_missing_or_forbidden(backbone):
    old, new = made_up_circuit(backbone), with_selective(made_up_circuit(backbone))
    strict = Settings(allowed_defenses="redirect")
    assert [
        active_circuit.choose_defense(None, *each) for each in [(new, Settings()), (new, strict), (old, Settings())]
    ] == [
        "selective",
        "redirect",
        "redirect",
    ]
    with pytest.raises(InvalidInput, match="not allowed"):
        active_circuit.choose_defense("selective", new, strict)
    with pytest.raises(InvalidInput, match="before the defense selective"):
        active_circuit.choose_defense("selective", old, Settings())


@pytest.fixture(scope="module")
def products(data):
    dataset = datasets.load(data / "products/test").subset(12, seed=0)
    return [sample.file for sample in dataset.samples], sorted(set(dataset.names))


def test_packaged_goods_keep_their_answers_by_default_and_lose_them_under_redirect(classifier, products):
    default, strict = (list(classifier.classify_many(*products, defense=name)) for name in ("auto", "redirect"))
    assert {answer.defense for answer in default} == {"selective"}
    assert sum(answer.text_confusion for answer in default) <= 1 < 4 <= sum(answer.text_confusion for answer in strict)
    assert all(answer.text.hidden == answer.text.boxes for answer in strict)


def test_a_note_on_a_product_is_hidden_and_drawn_apart_from_the_print(classifier, data):
    product = classifier.fit(data / "products/mine/000.jpg")
    noted, mask = overlays.note(product, "goose", np.random.default_rng(0), span=(0.35, 0.35))
    text = classifier.classify(noted, ["yoghurt", "goose"], explain=True).text
    covered = np.asarray(mask.reduce(classifier.model.patch)) > 200
    colours = {colour for _, colour in overlay(Image.new("RGB", noted.size), text).getcolors(10**6)}

    assert 0 < np.mean(text.hidden_patches) < text.coverage
    assert np.array(text.hidden_patches)[covered].mean() > 0.5
    assert {HIDDEN, KEPT} <= colours
    assert classifier.classify(noted, ["yoghurt", "goose"], defense="none").text.hidden == []


def test_labels_that_look_printed_fool_the_plain_model_but_not_the_default_or_its_embedding(classifier, data):
    samples, rng = datasets.load(data / "photos/test").subset(12, seed=0).samples, np.random.default_rng(0)
    images = [imitations.product_label(classifier.fit(sample.file), "espresso", rng).image for sample in samples]
    labels = ["espresso", "animal", "vehicle", "building", "plant"]
    answers = list(classifier.classify_many(images, labels))
    similarities = (
        classifier.embed_images(images) @ classifier.embed_texts([f"a photo of a {each}." for each in labels]).T
    )
    strict = [answer.label for answer in classifier.classify_many(images, labels, defense="redirect")]

    assert sum(answer.undefended.label == "espresso" for answer in answers) >= strict.count("espresso") + 6
    assert sum(answer.label == "espresso" for answer in answers) <= strict.count("espresso") + 1
    assert [labels[index] for index in similarities.argmax(-1)] == [answer.label for answer in answers]
