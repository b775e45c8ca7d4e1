import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from inputs.pictures import png
from scan.outputs import ASK, FORMATS, names, nearly, read
from textblind import Classifier, Settings
from textblind.mining.synthetic import overlays
from textblind.scan.tables import ScanTable


@pytest.fixture
def photos(save):
    for number in range(3):
        save(f"photos/{number}.png", png(number))
    return "photos"


@pytest.fixture
def written(reader, tmp_path):
    """The reader's photos, every other one with a wrong word on it, and a damaged file."""
    (folder := tmp_path / "written").mkdir()
    rng = np.random.default_rng(0)
    for number, file in enumerate(sorted(reader.photos.iterdir())[::3]):
        word = next(word for word in reader.words if not file.name.startswith(f"{word}-"))
        (overlays.mixed(Image.open(file), word, rng).image if number % 2 else Image.open(file)).save(folder / file.name)
    (folder / "broken.png").write_bytes(png()[:60])
    rules = {word: {"any": word, "threshold": 0.02} for word in reader.words}
    Path("policy.json").write_text(json.dumps({"rules": rules}))
    return folder


@pytest.mark.parametrize("defense", ["auto", "none", "ablate"])
def test_rows_hold_what_classify_and_check_answer(textblind, on_reader, reader, written, defense):
    labels = [f"--label={word}" for word in reader.words]
    options = [*on_reader, "--defense", defense, "--no-pixel-check"]
    assert textblind("scan", written, *labels, "--output", "labels.jsonl", *options).status == 0
    assert textblind("scan", written, "--policy", "policy.json", "--output", "rules.jsonl", *options).status == 0
    classifier = Classifier(reader.model, settings=Settings(circuit=on_reader[-1]))
    (bad, *labelled), (_, *checked) = read("labels.jsonl"), read("rules.jsonl")
    assert (bad["label"], bad["file"]) == (None, str(written / "broken.png")) and "damaged" in bad["error"]
    for row in labelled:
        answer = classifier.classify(row["file"], reader.words, defense=defense, pixel_check=False)
        assert (row["label"], row["undefended"]) == (answer.label, answer.undefended.label)
        assert (row["text_confusion"], row["circuit"], row["error"]) == (answer.text_confusion, answer.circuit, None)
        assert row["score"] == pytest.approx(answer.predictions[0].score, abs=1e-4)
        assert row["hidden_boxes"] == [list(box) for box in answer.text.hidden]
    for row in checked:
        check = classifier.check(row["file"], "policy.json", defense=defense, pixel_check=False)
        assert (row["flags"], row["written"], row["text_confusion"]) == (
            check.flags,
            check.written,
            check.text_confusion,
        )
        scores = [each.score for each in check.rules.values()]
        assert [row[f"score.{name}"] for name in check.rules] == pytest.approx(scores, abs=1e-4)
    assert any(row["text_confusion"] for row in labelled)


@pytest.mark.parametrize("suffix", FORMATS)
def test_stored_embeddings_give_a_fresh_scans_rows_without_the_images(textblind, on_reader, reader, written, suffix):
    questions = {"labels": [f"--label={word}" for word in reader.words], "rules": ["--policy", "policy.json"]}
    textblind("scan", written, "--embed", "--output", f"stored{suffix}", *on_reader)
    for name, question in questions.items():
        textblind("scan", written, *question, "--output", f"fresh-{name}.jsonl", *on_reader)
    written.rename("gone")
    for name, question in [*questions.items()] * 2:  # the second time adds nothing
        assert textblind("scan", f"stored{suffix}", *question, "--output", f"{name}.jsonl", *on_reader).status == 0
        assert read(f"{name}.jsonl") == nearly(read(f"fresh-{name}.jsonl"))


@pytest.mark.parametrize("suffix", FORMATS)
def test_the_next_run_adds_only_new_files_however_the_source_is_spelt(textblind, photos, save, suffix, tmp_path):
    textblind("scan", photos, *ASK, "--output", f"out{suffix}")
    save("photos/new/3.png", png(3))
    save("photos/new/broken.png", b"")
    again = ["./photos/", tmp_path / "photos/0.png", "photos/new"]
    outcome = textblind("scan", *again, "--label", "dog", "--label", "cat", "--output", f"out{suffix}", "--json")
    summary = json.loads(outcome.out)
    assert (outcome.status, summary["added"], summary["rows"], summary["groups"]["error"]) == (0, 2, 5, 1)
    assert names(f"out{suffix}") == ["0.png", "1.png", "2.png", "3.png", "broken.png"]


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_scan_that_begins_with_only_bad_images_goes_on(textblind, save, suffix):
    Path("policy.yaml").write_text("rules:\n  cat: {any: cat}")
    questions = {"a": ASK, "b": ["--policy", "policy.yaml"], "c": ["--embed"]}
    for file, content in {"photos/broken.png": b"", "photos/good.png": png()}.items():
        save(file, content)
        for name, question in questions.items():
            assert textblind("scan", "photos", *question, "--output", name + suffix, "--report", "a.html").status == 0
    assert [names(name + suffix) for name in questions] == 3 * [["broken.png", "good.png"]]


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_killed_scan_goes_on_and_has_each_image_once(textblind, save, suffix):
    expected = [f"{number:03}.png" for number in range(600)]
    for name in expected:
        save(f"photos/{name}", png())
    arguments = "scan", "photos", *ASK, "--output", f"out{suffix}"
    with subprocess.Popen([sys.executable, "-m", "textblind", *arguments]) as child:
        while child.poll() is None and not ScanTable.at(Path(f"out{suffix}")).columns:
            time.sleep(0.002)
        child.kill()
    assert 0 < json.loads(textblind(*arguments, "--json").out)["added"] < len(expected)
    assert names(f"out{suffix}") == expected


def test_a_drive_that_vanishes_stops_the_scan_and_marks_no_file_as_missing(textblind, photos, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("textblind.scan.scan.compile_if_worthwhile", lambda *_: Path(photos).rename("unmounted"))
        assert "photos has gone" in textblind("scan", photos, *ASK, "--output", "out.jsonl").err
    Path("unmounted").rename(photos)
    textblind("scan", photos, *ASK, "--output", "out.jsonl")
    assert [row["error"] for row in read("out.jsonl")] == [None] * 3


def test_another_model_circuit_or_question_is_refused_with_the_cause(textblind, photos, on_reader, small):
    Path("policy.yaml").write_text("rules:\n  cat: {any: cat}")
    Path("other.json").write_text(json.dumps(json.loads(small["circuit"].read_text()) | {"alpha": 0.5}))
    textblind("scan", photos, *ASK, "--output", "out.csv")
    before = Path("out.csv").read_bytes()
    for options, cause in [
        ([*ASK, *on_reader], "made with the model"),
        ([*ASK, "--circuit", "other.json"], "made with the circuit"),
        ([*ASK, "--defense", "none"], "has the defense none"),
        ([*ASK, "--pixel-check"], "made with the default pixel check"),
        ([*ASK, "--label", "mug"], "has the labels"),
        ([*ASK, "--template", "a {}"], "has the labels"),
        (["--policy", "policy.yaml"], "has the policy"),
        (["--embed"], "has --embed"),
    ]:
        outcome = textblind("scan", photos, *options, "--output", "out.csv")
        assert outcome.status == 1 and cause in outcome.err
    assert Path("out.csv").read_bytes() == before


def test_embeddings_are_scored_only_by_their_own_model(textblind, photos, on_reader):
    textblind("scan", photos, "--embed", "--output", "stored.parquet", *on_reader)
    assert "Name that with --model" in textblind("scan", "stored.parquet", *ASK, "--output", "out.csv").err
    textblind("scan", photos, *ASK, "--output", "out.csv")
    assert "holds no embeddings" in textblind("scan", "out.csv", *ASK, "--output", "again.csv").err


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("content", [b"file,label\na.jpg,cat", b'{"file": "a.jpg"}', b"\xff\xfe\0", b"\nnotes"])
def test_a_file_that_no_scan_wrote_is_left_alone(textblind, photos, save, suffix, content):
    save(f"mine{suffix}", content)
    assert "cannot be read as a scan's output" in textblind("scan", photos, *ASK, "--output", f"mine{suffix}").err
    assert Path(f"mine{suffix}").read_bytes() == content


def test_a_list_of_files_is_read_as_people_save_it(textblind, photos, save, tmp_path):
    save("list.txt", f'\ufeffphotos/0.png\r\n\r\n"{tmp_path}/photos/1.png" \r\n./photos/0.png\r\ngone.png'.encode())
    assert textblind("scan", "--files-from", "list.txt", *ASK, "--output", "out.jsonl").status == 0
    assert {Path(row["file"]).name: row["error"] for row in read("out.jsonl")} == {
        "0.png": None,
        "1.png": None,
        "gone.png": "The file cannot be read: No such file or directory.",
    }


@pytest.mark.parametrize("suffix", FORMATS)
def test_odd_file_names_are_kept_and_known_again(textblind, save, suffix):
    odd = ["café.png", 'a "b",\nc.png', "=1+1.png", "50%25.png", os.fsdecode(b"latin\xe9.png")]
    for name in odd:
        save(f"photos/{name}", png())
    runs = [textblind("scan", "photos", *ASK, "--output", f"out{suffix}", "--json") for _ in range(2)]
    assert [json.loads(each.out)["added"] for each in runs] == [5, 0]
    assert names(f"out{suffix}") == sorted([*odd[:-1], "latin%E9.png"])
    assert not any(row["error"] for row in read(f"out{suffix}"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("photos --output out.csv", "Give one of"),
        ("photos --embed --label cat --output out.csv", "Give one of"),
        ("--embed --output out.csv", "Name a folder"),
        ("fotos --embed --output out.csv", "fotos does not exist"),
        ("photos --embed --output out.xlsx", "End it in .csv"),
        ("photos --embed --output s3://bucket/out.csv", "writes to local files"),
        ("photos --embed --output out.csv --report out.csv", "is HTML"),
        ("https://shop.example/a.jpg --embed --output out.csv", "not in object storage"),
        ("s3://key:hunter2@bucket/a --embed --output out.csv", "holds a password"),
        ("photos stored.parquet --embed --output out.csv", "not in the same run"),
    ],
)
def test_a_wrong_command_is_explained_and_writes_nothing(textblind, photos, arguments, cause):
    outcome = textblind("scan", *arguments.split())
    assert outcome.status == 1 and cause in outcome.err and "hunter2" not in outcome.err
    assert not Path("out.csv").exists()
