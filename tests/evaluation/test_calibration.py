from pathlib import Path

import numpy as np
import pytest

from inputs.pictures import png
from textblind import TextblindError
from textblind.evaluation import calibration, examples
from textblind.inputs.policy import Policy

POLICY = Policy.of({"rules": {"weapon": {"any": ["gun"]}, "wine glass": {"any": ["goblet"]}}})


@pytest.mark.parametrize("count", [99, 499])
def test_thresholds_give_the_wanted_rate_on_new_images(count):
    thresholds = [calibration.threshold_for(each, 0.01) for each in np.random.default_rng(0).random((2_000, count))]
    assert 1 - np.mean(thresholds) == pytest.approx(0.01, rel=0.1)  # of uniform scores, that share is above


def test_figures_come_from_held_out_images_and_too_few_keep_the_threshold():
    scores, breaks = np.linspace(0, 1, 130), np.arange(130) >= 100
    figures = calibration.measure("rule", scores, breaks, 0.5, 0.01)
    assert not (scores[~breaks] >= figures.threshold).any()
    assert (figures.recall, figures.notes) == (100, []) and 1 <= figures.false_alarms < figures.false_alarms_interval[1]
    few = calibration.measure("rule", scores[50:105], breaks[50:105], 0.5, 0.01)
    assert (few.calibrated, few.threshold, len(few.notes)) == (False, 0.5, 2) and "needs 99" in few.notes[0]


def broken(path):
    return {Path(file).name: rules for file, rules in examples.load(path, POLICY).broken.items()}


EXPECTED = {"0.png": {"weapon"}, "1.png": {"weapon", "wine glass"}, "2.png": set()}


def test_folders_may_be_plural_or_a_phrasing_and_share_an_image(tmp_path):
    for folder, number in ("Guns", 0), ("Weapons/2026", 1), ("wine_glasses", 1), ("ok", 2):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / f"{number}.png").write_bytes(png(number))
    assert broken(tmp_path) == EXPECTED
    assert examples.load(tmp_path, POLICY).other_labels == {"ok": 1}


@pytest.mark.parametrize(
    "table",
    [
        'file,label\n0.png,weapon\n1.png,"Weapon, wine glass"\n2.png,',
        "Filename;Class\n0.png;weapon\n1.png;weapon\n1.png;wine glass\n2.png;none",
        "image,Weapon,wine_glass\n0.png,x,\n1.png,TRUE,1\n2.png,no,0",
    ],
)
def test_a_table_may_have_one_column_of_labels_or_one_for_each_rule(tmp_path, table):
    (tmp_path / "labels.csv").write_text(table)
    assert broken(tmp_path) == EXPECTED


@pytest.mark.parametrize(
    ("table", "message"), [("file,weapon\na,maybe", "line 2, has 'maybe'"), ("file,x\na,b", "no column")]
)
def test_an_unclear_table_is_refused(tmp_path, table, message):
    (tmp_path / "labels.csv").write_text(table)
    with pytest.raises(TextblindError, match=message):
        broken(tmp_path)


def test_a_misspelt_label_or_column_is_listed(tmp_path):
    (tmp_path / "labels.csv").write_text('file,label,wepon\n0.png,"weapon, goblt",x')
    assert examples.load(tmp_path, POLICY).other_labels == {"goblt": 1, "wepon": 1}


def test_a_rules_folder_may_be_nested_and_an_irregular_plural(tmp_path):
    (tmp_path / "bad/hunting_knives").mkdir(parents=True)
    (tmp_path / "bad/hunting_knives/0.png").write_bytes(png())
    assert [*examples.load(tmp_path, Policy.of({"rules": {"r": {"any": "hunting knife"}}})).broken.values()] == [{"r"}]
