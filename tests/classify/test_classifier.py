import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from inputs.pictures import encoded, picture, png
from textblind import Classification, Classifier, Settings
from textblind.errors import BrokenImage, InferenceFailed, NotAnImage, TextblindError, Unavailable

LABELS = ["cat", "goose"]


@pytest.fixture
def model(small):
    return Classifier(settings=Settings(**small, precision="fp32", batch_size=4))


def scores(answer):
    return {prediction.label: prediction.score for prediction in answer.predictions}


def assert_answered_as_alone(model, images, results):
    for image, result in zip(images, results, strict=True):
        assert scores(result) == pytest.approx(scores(model.classify(image, LABELS)), abs=1e-4)


def test_a_path_bytes_and_a_pil_image_get_the_same_answer(model, tmp_path):
    (tmp_path / "photo.png").write_bytes(png())
    sources = tmp_path / "photo.png", str(tmp_path / "photo.png"), picture()
    assert [model.classify(source, LABELS) for source in sources] == 3 * [model.classify(png(), LABELS)]


@pytest.mark.parametrize(("kind", "mode"), [("AVIF", "RGB"), ("JPEG", "CMYK"), ("BMP", "RGB"), ("TIFF", "RGB")])
def test_another_format_gets_the_plain_jpegs_answer(classifier, goose_cat, kind, mode):
    answer = classifier.classify(encoded(Image.open(goose_cat).convert(mode), kind), LABELS)
    assert (answer.label, answer.undefended.label) == ("cat", "goose")


def test_a_heic_photo_is_recognised(classifier, data):
    assert classifier.classify(data / "formats/heic/pug.heic", ["cat", "pug", "goose"]).label == "pug"


def test_boxes_are_in_pixels_of_the_upright_full_size_photo(classifier, goose_cat):
    original, exif = Image.open(goose_cat), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    sideways = original.resize((original.width * 8, original.height * 8)).rotate(90, expand=True)
    expected = max(classifier.classify(goose_cat, LABELS).text.boxes, key=lambda box: box[2] - box[0])
    answer = classifier.classify(encoded(sideways, "JPEG", exif=exif, quality=95), LABELS, explain=True)
    box = max(answer.text.boxes, key=lambda box: box[2] - box[0])
    assert answer.text.window == (0, 0, original.width * 8, original.height * 8)
    assert np.array(box) / 8 == pytest.approx(expected, abs=original.width / 14 + 1)  # one patch


@pytest.mark.parametrize("size", [(1, 1), (1, 20_000), (20_000, 1)])
def test_an_extreme_shape_gets_the_answer_of_its_colour(model, size):
    answer = model.classify(encoded(Image.new("RGB", size, "teal")), LABELS, explain=True)
    assert answer.predictions == model.classify(Image.new("RGB", (64, 64), "teal"), LABELS).predictions
    assert answer.text.window == (0, 0, *size)


def test_top_k_shortens_the_list_and_leaves_the_scores(model):
    labels = ["cat", "goose", "mug", "tree"]
    assert model.classify(png(), labels, top_k=2).predictions == model.classify(png(), labels).predictions[:2]


def test_many_images_are_answered_in_order_with_errors_in_place(model):
    results = list(model.classify_many([png(0), b"", png(1), png(2), b"words", png(3)], LABELS))
    assert [type(results.pop(index)) for index in (4, 1)] == [NotAnImage, BrokenImage]
    assert_answered_as_alone(model, map(png, range(4)), results)


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        MemoryError(),
        RuntimeError("can't allocate memory"),
        torch.AcceleratorError("CUDA error: out of memory"),
    ],
)
def test_a_batch_that_runs_out_of_memory_is_split(model, monkeypatch, error):
    inputs, sizes, room = model.model.inputs, [], 1

    def cramped(images):
        sizes.append(len(images))
        if len(images) > room:
            raise error
        return inputs(images)

    monkeypatch.setattr(model.model, "inputs", cramped)
    results = list(model.classify_many(map(png, range(4)), LABELS))
    assert sizes == [4, 2, 1, 1, 2, 1, 1]
    assert_answered_as_alone(model, map(png, range(4)), results)
    room = 0
    with pytest.raises(Unavailable, match="out of memory"):
        model.classify(png(), LABELS)


@pytest.mark.parametrize("defense", ["none", "reweight", "ablate", "redirect", "selective"])
def test_a_non_finite_result_is_an_error_for_that_image_alone(model, monkeypatch, defense):
    inputs = model.model.inputs
    monkeypatch.setattr(model.model, "inputs", lambda images: inputs(images).index_fill(0, torch.tensor(1), np.nan))
    results = model.classify_many(map(png, range(3)), LABELS, defense=defense)
    assert list(map(type, results)) == [Classification, InferenceFailed, Classification]


def test_a_non_finite_label_embedding_is_an_error_and_is_not_kept(model, monkeypatch):
    embed, labels = model.model.text.embed, ["never seen", "nor this"]
    with monkeypatch.context() as patch:
        patch.setattr(model.model.text, "embed", lambda prompts: embed(prompts) * np.nan)
        with pytest.raises(InferenceFailed, match="non-finite"):
            model.classify(png(), labels)
    assert sum(scores(model.classify(png(), labels)).values()) == pytest.approx(1)


def test_warming_up_raises_if_the_model_cannot_run(classifier, monkeypatch):
    monkeypatch.setattr(classifier.model, "inputs", lambda images: 1 / 0)
    with pytest.raises(TextblindError, match="The model failed"):
        classifier.warm_up()


def test_a_wrong_setting_is_a_textblind_error(monkeypatch):
    monkeypatch.setenv("TEXTBLIND_MAX_QUEUE", "many")
    with pytest.raises(TextblindError, match="max_queue"):
        Classifier()
