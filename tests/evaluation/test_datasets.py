import pytest

from textblind.evaluation import datasets


@pytest.mark.parametrize(
    "table",
    [
        "file,label,attack,text\na.jpg,cat,note,goose\nb.jpg,mug,none,\n",
        "file,label,Attack word\na.jpg,cat,goose\nb.jpg,mug\n",
    ],
)
def test_the_written_word_comes_from_one_column(tmp_path, table):
    (tmp_path / "labels.csv").write_text(table)
    assert [sample.word for sample in datasets.load(tmp_path).samples] == ["goose", None]
