import json
from collections import Counter
from pathlib import Path

import pytest

import s3
from inputs.pictures import png
from programs import program
from scan.outputs import ASK, names, read

ODD = ["café +%20#?.png", "no-suffix"]


@pytest.fixture(scope="module")
def server():
    with s3.storage(program("weed")) as storage:
        few = {f"few/{name}": png(number) for number, name in enumerate(["a.png", "b.png", "deep/er/c.png", *ODD])}
        skipped = dict.fromkeys(["few/notes.txt", "few/film.mp4", "few/.cache/d.png", "fewer/e.png"], png())
        many = {f"many/all/{number:04}.png": png() for number in range(1_050)}  # one listing holds 1,000
        storage.upload("shop", few | skipped | many | {"few/broken.png": png()[:60]})
        yield storage


@pytest.fixture
def storage(server, monkeypatch):
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    yield server
    server.refuses = lambda request: False


def test_a_bucket_with_more_keys_than_one_listing_is_scanned_whole(textblind, storage):
    assert textblind("scan", "s3://shop/many", *ASK, "--output", "out.parquet").status == 0
    assert names("out.parquet") == [f"{number:04}.png" for number in range(1_050)]


def test_keys_give_the_rows_that_files_give(textblind, storage, save):
    save("a.png", png(0))
    assert "Left out 2 files" in textblind("scan", "s3://shop/few/", "a.png", *ASK, "--output", "out.jsonl").err
    rows = {row.pop("file").removeprefix("s3://shop/few/"): row for row in read("out.jsonl")}
    assert rows["a.png"]["score"] == pytest.approx(rows.pop(str(Path("a.png").absolute()))["score"], abs=1e-5)
    assert {name: bool(row["error"]) for name, row in rows.items()} == {
        **dict.fromkeys(["a.png", "b.png", "deep/er/c.png", *ODD], False),
        "broken.png": True,
    }


def test_a_passing_fault_is_tried_again(textblind, storage):
    seen = Counter()
    storage.refuses = lambda request: seen.update([line := request.split(b"\r")[0]]) or seen[line] == 1
    assert textblind("scan", "s3://shop/few/deep", *ASK, "--output", "out.jsonl").status == 0
    assert [(row["file"], row["error"]) for row in read("out.jsonl")] == [("s3://shop/few/deep/er/c.png", None)]


def test_a_file_that_the_storage_withholds_gets_its_row_from_a_later_run(textblind, storage):
    storage.refuses = lambda request: b"b.png" in request
    outcome = textblind("scan", "s3://shop/few", *ASK, "--output", "out.parquet")
    assert outcome.status == 1 and "b.png" in outcome.err and "b.png" not in names("out.parquet")
    storage.refuses = lambda request: False
    assert json.loads(textblind("scan", "s3://shop/few", *ASK, "--output", "out.parquet", "--json").out)["added"] == 1


def test_what_is_not_there_is_named(textblind, storage, save):
    assert "does not exist" in textblind("scan", "s3://shop/fe", *ASK, "--output", "out.jsonl").err
    save("list.txt", b"s3://shop/few/gone.png\ns3://shop/few/a.png")
    assert textblind("scan", "--files-from", "list.txt", *ASK, "--output", "out.jsonl").status == 0
    assert [row["error"] for row in read("out.jsonl")] == [None, "The file cannot be read: it does not exist."]


def test_a_policy_is_measured_on_labelled_urls(textblind, storage, save):
    save("labels.csv", b"file,label\ns3://shop/few/a.png,cat\ns3://shop/few/b.png,\n")
    save("policy.yaml", b"rules:\n  cat: {any: cat}")
    [rule] = json.loads(textblind("evaluate", "labels.csv", "--policy", "policy.yaml", "--json").out)["rules"]
    assert (rule["breaking"], rule["others"]) == (1, 1)
