import logging
import os

from inputs.pictures import png
from textblind.inputs.folders import pictures_in
from textblind.support.files import write_atomically


def test_a_folder_gives_its_pictures_at_any_depth_without_hidden_files_or_notes(tmp_path):
    for name in "b.JPG", "a/no-extension", "labels.csv", "Thumbs.db", ".DS_Store", ".cache/c.jpg":
        write_atomically(tmp_path / name, "")
    assert pictures_in([tmp_path]) == [tmp_path / "a/no-extension", tmp_path / "b.JPG"]


def test_thumbnail_folders_are_skipped_and_other_files_are_counted(tmp_path, caplog):
    for name in "@eaDir/a.jpg/thumb.jpg", "__MACOSX/a.jpg", "#recycle/a.jpg", "a.MOV", "a.AAE", "README", "a.pdf":
        write_atomically(tmp_path / name, "words")
    (tmp_path / "download.php").write_bytes(png())
    os.mkfifo(tmp_path / "pipe.jpg")
    with caplog.at_level(logging.INFO, "textblind"):
        assert pictures_in([tmp_path]) == [tmp_path / "download.php"]
    assert "Left out 5 files that are not images" in caplog.text


def test_links_are_followed_and_each_photo_is_found_once_under_its_own_name(tmp_path):
    for name in "photos/z/1.jpg", "elsewhere/2.jpg":
        write_atomically(tmp_path / name, "")
    for name, target in {"a": "z", "a.jpg": "z/1.jpg", "z/loop": "..", "more": "../elsewhere", "gone.jpg": "x"}.items():
        (tmp_path / "photos" / name).symlink_to(target)
    found = [str(file.relative_to(tmp_path / "photos")) for file in pictures_in([tmp_path / "photos"])]
    assert found == ["gone.jpg", "more/2.jpg", "z/1.jpg"]
