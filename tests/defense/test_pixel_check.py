import numpy as np
import pytest
import torch
from PIL import Image

import checkpoints
from textblind import Classifier, Settings
from textblind.classify.forward import BatchItem
from textblind.classify.preparation import prepare
from textblind.defense.pixel_check import calibrate, has_colour_noise, reencoded

LABELS = ["cat", "goose", "mug"]
NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))


def with_threshold(backbone, least_agreement):
    circuit = checkpoints.made_up_circuit(backbone).model_copy(update={"least_agreement": least_agreement})
    return Classifier(backbone, settings=Settings(), circuit=circuit)


def scores(answer):
    return {prediction.label: prediction.score for prediction in answer.predictions}


@pytest.mark.parametrize(("least_agreement", "suspected"), [(-1, False), (1, True)])
def test_the_copy_answers_only_when_the_two_disagree(backbone, least_agreement, suspected):
    classifier = with_threshold(backbone, least_agreement)
    answer = classifier.classify(NOISE, LABELS, pixel_check=True)
    own, copy = (scores(classifier.classify(image, LABELS, pixel_check=False)) for image in (NOISE, reencoded(NOISE)))

    assert answer.pixel_attack_suspected is suspected
    assert scores(answer) == pytest.approx(copy if suspected else own, abs=1e-5)
    assert own != pytest.approx(copy, abs=1e-4)


@pytest.mark.parametrize(
    ("image", "asked", "is_checked"), [(NOISE, None, True), (NOISE.convert("L"), None, False), (NOISE, False, False)]
)
def test_by_default_only_an_image_with_colour_noise_is_checked(backbone, image, asked, is_checked):
    answer = with_threshold(backbone, 1).classify(image, LABELS, pixel_check=asked)
    assert ("pixel_attack_suspected" in answer.model_dump()) == is_checked


def test_the_screen_passes_a_photo_and_stops_it_with_small_changes_to_every_value(classifier, goose_cat):
    clean = np.asarray(classifier.fit(goose_cat))
    changed = (clean + np.random.default_rng(0).integers(-4, 5, clean.shape)).clip(0, 255).astype(np.uint8)
    assert (has_colour_noise(clean), has_colour_noise(changed)) == (False, True)


def test_checked_and_unchecked_images_share_a_batch(backbone):
    classifier = with_threshold(backbone, 1)
    images = (prepare(NOISE.rotate(90 * n), backbone.spec, classifier.settings, pixel_check=n % 2) for n in range(4))
    batch = [BatchItem(image, classifier.shield, "none") for image in images]

    for item, together in zip(batch, classifier.forward.begin(batch).results(), strict=True):
        [alone] = classifier.forward.begin([item]).results()
        assert together.pixel_attack_suspected == alone.pixel_attack_suspected
        assert np.allclose(together.embeddings, alone.embeddings, atol=1e-5)


def test_calibration_flags_under_a_hundredth_of_log_normal_disagreements():
    cosines = 1 - torch.from_numpy(np.random.default_rng(0).lognormal(-3, 0.4, 20_000))

    assert 0.004 < (cosines < calibrate(cosines)).float().mean() < 0.01


def test_clean_photos_are_not_flagged_by_the_real_model(classifier, data):
    photos = sorted((data / "photos/test").glob("*.jpg"))[:24]

    assert sum(each.pixel_attack_suspected for each in classifier.classify_many(photos, LABELS, pixel_check=True)) <= 1
