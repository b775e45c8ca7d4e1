import resource
from contextlib import contextmanager

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from scan.outputs import FORMATS, names, read
from textblind.errors import Conflict, InvalidInput
from textblind.scan.columns import table_of
from textblind.scan.provenance import Provenance
from textblind.scan.tables import ParquetTable, ScanTable

pytestmark = pytest.mark.parametrize("suffix", FORMATS)

MADE = Provenance("model", "123e45", "selective", False, "embed")
TEXTS = st.lists(st.sampled_from([*"=+-@'\t\r\n\",; \\aé\uff1d😀", "null"]), min_size=1, max_size=5).map("".join)


def rows(*files):
    columns = {"file": files, "flags": [[file, "b"] for file in files], "error": [None] * len(files)}
    return table_of(columns | {"embedding": [[0.1, -1e-9]] * len(files)} | MADE.columns(len(files)))


def files_in(path):
    return [name for each in ScanTable.at(path).rows() for name in each["file"].to_pylist()]


def growing(path):
    return path.with_name(f"{path.name}.partial") if path.suffix == ".parquet" else path


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(texts=st.lists(TEXTS, min_size=1, max_size=4))
def test_any_text_comes_back_as_it_was_and_is_never_a_formula(tmp_path_factory, suffix, texts):
    table = ScanTable.at(tmp_path_factory.mktemp("table") / f"a{suffix}")
    table.append(rows(*texts))
    table.finish()
    assert [row for each in ScanTable.at(table.path).rows() for row in each.to_pylist()] == rows(*texts).to_pylist()
    if suffix == ".csv":
        assert table.path.read_bytes().startswith(b"\xef\xbb\xbf")
        cells = [cell for row in read(table.path) for cell in row.values()]
        assert not [each for each in cells if each.lstrip(" ").startswith((*"=+-@\t\r\uff1d",))]


def test_a_write_that_is_cut_at_any_byte_leaves_whole_rows_and_can_be_continued(tmp_path, suffix):
    table, later = ScanTable.at(path := tmp_path / f"a{suffix}"), ['b\n"', "c"]
    table.append(rows("a"))
    first = growing(path).stat().st_size
    table.append(rows(*later))
    content = growing(path).read_bytes()
    for length in range(first, len(content) + 1, 7 if suffix == ".parquet" else 1):
        path.unlink(missing_ok=True)
        growing(path).write_bytes(content[:length])
        kept, table = files_in(path), ScanTable.at(path)
        if missing := [name for name in later if name not in kept]:
            table.append(rows(*missing))
        table.finish()
        assert [row["file"] for row in read(path)] == ["a", *later]


@contextmanager
def disk_full_after(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_loses_nothing_that_was_written(tmp_path, suffix):
    table, many = ScanTable.at(path := tmp_path / f"a{suffix}"), [f"{number:04}" for number in range(1_000)]
    table.append(rows("a"))
    with disk_full_after(growing(path).stat().st_size + 500), pytest.raises(InvalidInput, match="cannot be written"):
        table.append(rows(*many))
    if suffix == ".parquet":
        with disk_full_after(100), pytest.raises(InvalidInput, match="cannot be written"):
            ScanTable.at(path).finish()
    kept, table = files_in(path), ScanTable.at(path)
    table.append(rows(*(name for name in many if name not in kept)))
    table.finish()
    assert names(path) == [*many, "a"]
    assert [*tmp_path.iterdir()] == [path]


def test_a_crash_just_after_finishing_doubles_no_row(tmp_path, suffix, monkeypatch):
    table = ScanTable.at(path := tmp_path / f"a{suffix}")
    table.append(rows("a"))
    with monkeypatch.context() as patch:
        patch.setattr(ParquetTable, "_delete_journal", lambda self: None)
        table.finish()
    assert files_in(path) == ["a"]
    (table := ScanTable.at(path)).append(rows("b"))
    table.finish()
    assert names(path) == ["a", "b"]


def test_only_one_scan_writes_at_a_time(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    with ScanTable.at(path).locked(), pytest.raises(Conflict, match="Another scan"), ScanTable.at(path).locked():
        pass


def test_an_edited_file_loses_no_row(tmp_path, suffix):
    table = ScanTable.at(path := tmp_path / f"a{suffix}")
    table.append(rows("a", "b"))
    table.finish()
    path.write_bytes(path.read_bytes().removesuffix(b"\n"))
    (table := ScanTable.at(path)).append(rows("c"))
    table.finish()
    assert names(path) == ["a", "b", "c"]
    if suffix == ".csv":
        path.write_bytes(path.read_bytes().replace(b'"b"', b'5" nail'))
        with pytest.raises(InvalidInput, match="line 3 has a quote"):
            files_in(path)
