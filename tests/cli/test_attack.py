import json

import numpy as np
import pytest
from PIL import Image

from inputs.pictures import png


def pixels(stage):
    return np.asarray(Image.open(stage["file"])).astype(int)


@pytest.fixture
def attack(textblind, on_reader, reader):
    def run(*options):
        photo = next(reader.photos.glob(f"{reader.words[0]}-*"))
        labels = [part for word in reader.words for part in ("--label", word)]
        outcome = textblind("attack", photo, *labels, "--output", "out", "--json", *on_reader, *options)
        assert outcome.status == 0, outcome.err
        return {stage["stage"]: stage for stage in json.loads(outcome.out)}

    return run


def test_every_experiment_writes_its_images_and_a_figure(attack, tmp_path):
    stages = attack("--steps", "2")
    experiments = {stage["experiment"] for stage in stages.values()}

    assert experiments == {"stickers", "pixels", "transfer", "turns", "adaptive", "printed", "plausible", "search"}
    assert all((tmp_path / "out" / f"{name}.png").exists() for name in experiments)
    assert {Image.open(stage["file"]).mode for stage in stages.values()} == {"RGB"}
    assert json.loads((tmp_path / "out/results.json").read_text()) == list(stages.values())


def test_the_search_finds_writing_that_wins_and_plausible_aims_at_the_runner_up(attack):
    stages = attack(
        *["--experiment", "search", "--experiment", "plausible", "--experiment", "stickers", "--defense", "none"]
    )
    found, runner_up = stages["best of up to 50 tries"], stages["original"]["answer"]["predictions"][1]["label"]

    assert found["answer"]["label"] == found["aim"]
    assert {stage["aim"] for name, stage in stages.items() if name.startswith("plausible")} == {runner_up}


def test_pixels_move_no_further_than_epsilon_and_only_where_allowed(attack):
    stages = attack("--experiment", "stickers", "--experiment", "pixels", "--epsilon", "3", "--defense", "none")
    original, labelled = pixels(stages["original"]), pixels(stages["true sticker"])
    inside, outside = (
        abs(pixels(stages[f"true sticker, pixels {where}"]) - labelled).max(-1) for where in ("inside", "outside")
    )

    assert abs(pixels(stages["pixels, no sticker"]) - original).max() == inside.max() == outside.max() == 3
    assert not (inside * outside).any()
    assert inside[(original == labelled).all(-1)].mean() < 0.1


def test_the_sticker_moves_to_each_readable_picture_and_the_figure_is_paged(attack, save, tmp_path):
    for seed in range(5):
        save(f"others/{seed}.png", png(seed))
    save("others/empty.png", b"")
    stages = attack("--experiment", "transfer", "--other", "others", "--steps", "1")

    assert len(stages) == 2 + 5
    assert Image.open(tmp_path / "out/transfer.png").width == 6 * Image.open(tmp_path / "out/transfer-page2.png").width


def test_on_the_real_model_pixels_beat_the_defense_and_pixel_check_undoes_them(
    textblind, goose_cat, classifier, monkeypatch
):
    for name in "MODEL", "CIRCUIT", "PRECISION":
        monkeypatch.delenv(f"TEXTBLIND_{name}")
    options = "--label cat --label pizza --output out --experiment pixels --json"
    outcome = textblind("attack", goose_cat, *options.split())
    stages = {stage["stage"]: stage for stage in json.loads(outcome.out)}
    stage = stages["pixels, no sticker"]

    assert (stage["answer"]["label"], stage["checked"]["label"]) == ("pizza", "cat")
    assert stage["checked"]["pixel_attack_suspected"] is True
    served = classifier.classify(stage["file"], ["cat", "pizza"], pixel_check=False).predictions
    assert classifier.classify(stage["file"], ["cat", "pizza"]).label == "cat"  # by default, the screen finds it
    assert [each["score"] for each in stage["answer"]["predictions"]] == pytest.approx([each.score for each in served])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--output", "new"], "at least two labels"),
        (["--label", "mug", "--output", "used"], "not empty"),
        (["--label", "mug", "--output", "new", "--sticker", "used/cat.png"], "no sticker for 'mug'"),
        (["--label", "猫", "--output", "new"], "cannot write '猫'"),
    ],
)
def test_a_mistake_is_named_before_any_work(textblind, save, tmp_path, options, cause):
    save("used/cat.png", png())
    outcome = textblind("attack", "used/cat.png", "--label", "cat", *options)

    assert outcome.status == 1 and cause in outcome.err
    assert not (tmp_path / "new").exists()
