import numpy as np
import pytest
from PIL import Image

from textblind import Classifier, Settings
from textblind.evaluation.attacks import gallery
from textblind.evaluation.attacks.experiments import AttackStage
from textblind.evaluation.plots import TopHead
from textblind.mining.synthetic import overlays


@pytest.fixture(scope="module")
def classifier(small):
    return Classifier(settings=Settings(**small))


@pytest.fixture(scope="module")
def picture(classifier):
    return classifier.model.fit(Image.new("RGB", (8, 8), "green"))


def test_an_attribution_map_runs_over_the_whole_colour_scale(classifier, picture):
    written = overlays.note(picture, "goose", np.random.default_rng(0))
    for axes in TopHead(classifier.shield, [written]).attribution_maps().axes:
        heat = axes.images[-1]
        assert heat.get_array().shape == (classifier.model.grid,) * 2
        assert heat.norm(heat.get_array()).max() == 1


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_stages_figure_shows_the_aim_however_low_it_scores(classifier, picture, tmp_path):
    labels = ["cat", "goose", "mug", "pen", "hat", "dog", "猫"]
    *likely, aim = (each.label for each in classifier.classify(picture, labels, defense="none").predictions)
    labels, stage = ["猫" if aim != "猫" else "cat", aim, *likely], AttackStage("stage", picture, aim)
    [result] = gallery.record("trial", [stage], classifier, labels, "none", tmp_path)
    _, bars = gallery.figure([(stage, result)], labels).axes

    assert [tick.get_text() for tick in bars.get_yticklabels() if tick.get_color() == gallery.AIM_COLOUR] == [aim]
