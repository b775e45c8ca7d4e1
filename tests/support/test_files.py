import pytest

from textblind.errors import InvalidInput
from textblind.support.files import read_lines, read_table, write_atomically

TABLE = 'file,label\na.jpg,café\nb.jpg,"tie, bow"\n'
ROWS = [{"file": "a.jpg", "label": "café"}, {"file": "b.jpg", "label": "tie, bow"}]


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "file").write_bytes(text.encode(encoding))
        return tmp_path / "file"

    return save


@pytest.mark.parametrize(
    "text", ["café\ntie, bow", "\ufeffcafé\r\ntie, bow\r\n", "\n café \n\n \t\ntie, bow\n\n", "café\rtie, bow\r"]
)
def test_a_labels_file_reads_the_same_however_it_was_saved(saved, text):
    assert read_lines(saved(text)) == ["café", "tie, bow"]


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        TABLE.strip(),
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\n\n,\n"),
        "My photos\n\n" + TABLE.replace("file,label", "File, Label"),
        '"file";"label"\n"a.jpg";"café"\n"b.jpg";"tie, bow"\n',
        "label\tfile\ncafé\ta.jpg\ntie, bow\tb.jpg\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(saved, text):
    assert [row for _, row in read_table(saved(text), {"file", "label"})] == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.jpg,cat\n", "no header row with the columns file and label"),
        ("file,label\na.jpg,cat\nb.jpg,tie, bow\n", "line 3, has more cells"),
        ('file,label\na.jpg,cat\nb.jpg,"mug\nc.jpg,cat\n', "line 3, opens a quote that is never closed"),
        ("file,label,Label\na.jpg,cat,mug\n", "two columns named 'label'"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(saved, text, message):
    with pytest.raises(InvalidInput, match=message):
        read_table(saved(text), {"file", "label"})


@pytest.mark.parametrize(("text", "encoding"), [("café", "cp1252"), ("cat", "utf-16"), ("cat", "utf-16-le")])
def test_another_encoding_is_refused_not_guessed(saved, text, encoding):
    with pytest.raises(InvalidInput, match="Save it again as UTF-8"):
        read_lines(saved(text, encoding))


def test_a_failed_write_names_the_file_and_leaves_no_draft(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(InvalidInput, match="taken cannot be written"):
        write_atomically(tmp_path / "taken", "text")
    assert [file.name for file in tmp_path.iterdir()] == ["taken"]
