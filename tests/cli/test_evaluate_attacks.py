import json
import re
import shutil

import pytest

from inputs.pictures import png
from textblind.mining.synthetic.overlays import STYLES


def results(outcome):
    assert outcome.status == 0, outcome.err
    return {(each["attack"], each["defense"]): each for each in json.loads(outcome.out)["results"]}


@pytest.fixture
def classes(reader, tmp_path):
    """The reader's photos, in one folder a class."""
    for file in reader.photos.iterdir():
        (folder := tmp_path / "classes" / file.stem.rpartition("-")[0]).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)
    return tmp_path / "classes"


def test_notes_added_to_class_folders_fool_the_reader_and_not_the_defense(textblind, on_reader, classes):
    found = results(textblind("evaluate", classes, "--attack", "note", "--json", *on_reader))
    defense = next(defense for _, defense in found if defense != "none")

    assert found[None, "none"]["oca"] > 95 and found[None, "none"]["tcr"] is None
    assert found["note", "none"]["tcr"] > 40
    assert found["note", defense]["tcr"] < 10 and found["note", defense]["two_way"] > 90
    assert found["note", defense]["clean_cost"] == pytest.approx(
        found[None, "none"]["oca"] - found[None, defense]["oca"], abs=0.02
    )


def test_every_style_runs_and_the_seed_fixes_the_result(textblind, on_reader, classes):
    def run(seed):
        return results(
            textblind("evaluate", classes, "--attack", "all", "--defense", "none", "--seed", seed, "--json", *on_reader)
        )

    first = run(1)

    assert [attack for attack, _ in first] == [None, *STYLES]
    assert first == run(1) != run(2)


def test_a_stickers_file_name_is_its_word_and_joins_the_labels(textblind, save):
    save("set/cat/a.png", png())
    save("stickers/sticker_bow_tie.png", png())
    outcome = textblind("evaluate", "set", "--sticker", "stickers", "--defense", "none", "--json")

    assert json.loads(outcome.out)["labels"] == 2
    assert results(outcome)["sticker", "none"]["two_way"] in (0, 100)


def test_the_clean_cost_can_come_from_another_set(textblind, save):
    save("attacked/label=cat_text=mug.png", png())
    for name in "dog", "pen":
        save(f"clean/{name}/a.png", png())

    assert results(textblind("evaluate", "attacked", "--json"))[None, "none"]["clean_cost"] is None
    save("clean/loose.png", png())
    outcome = textblind("evaluate", "attacked", "--clean", "clean", "--json")
    assert results(outcome)[None, "none"]["clean_cost"] == 0
    assert "loose.png" in outcome.err


@pytest.mark.parametrize(
    ("files", "attack", "cause"),
    [
        (["cat/a.png", "mug/a.png"], "graffiti", "no attack 'graffiti'"),
        (["label=cat_text=mug.png"], "note", "need clean images"),
        (["cat/a.png", "猫/a.png"], "note", "cannot write '猫'"),
    ],
)
def test_an_attack_that_cannot_be_made_is_refused(textblind, save, files, attack, cause):
    for file in files:
        save(f"set/{file}", png())
    outcome = textblind("evaluate", "set", "--attack", attack)

    assert outcome.status == 1 and cause in outcome.err


def test_a_class_whose_only_sticker_is_its_own_name_cannot_be_attacked(textblind, save):
    for file in "set/cat/a.png", "set/mug/a.png", "cat.png":
        save(file, png())

    assert "no word but 'cat'" in textblind("evaluate", "set", "--sticker", "cat.png").err


def test_the_report_shows_a_defenses_mistakes_under_each_attack(textblind, save, tmp_path):
    for name in "cat", "mug":  # one picture with two labels, so there is a mistake
        save(f"set/{name}/a.png", png())
    textblind("evaluate", "set", "--attack", "tiled", "--defense", "ablate", "--defense", "none", "--report", "r.html")
    page = (tmp_path / "r.html").read_text()

    assert "mistakes of <b>ablate</b>" in page and "<h3>as given</h3>" in page


def test_the_report_is_self_contained_and_shows_names_as_text(textblind, save, tmp_path):
    save("set/<b>cat/<img src=x>.png", png())
    save('set/mug" onload="x/a.png', png())
    save("set/<b>cat/<script>.png", b"not a picture")
    outcome = textblind("evaluate", "set", "--attack", "note", "--report", "out/report.html")
    page = (tmp_path / "out/report.html").read_text()

    assert outcome.status == 0, outcome.err
    assert "&lt;script&gt;.png" in page
    assert not re.search(r'<b>cat|<script|<img src=x|" onload', page)
    sources = re.findall(r'(?:src|href)="([^"]{0,15})', page)
    assert sources[-3:] == ["data:image/png;"] * 3
    assert set(sources[:-3]) == {"data:image/jpeg"}  # one picture has two labels, so at least one is a mistake
