import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image

import pipeprep
from tests.drawing import number_in, photo, put
from tests.helpers import bytes_of, flip


def again(**options):
    (output,) = pipeprep.resize("in", "out", **{"size": 8} | options).outputs
    return output.status, output.decoded


@pytest.fixture(autouse=True)
def source(own_folder):
    for number, name in enumerate(["cat/a.b.JPG", "cat/deep/ü 1.png", "dog/c.bmp"]):
        put(f"in/{name}", number)


@pytest.mark.parametrize(
    ("encoding", "suffix"), [("jpeg", "jpg"), ("png", "png"), ("webp", "webp")]
)
def test_the_tree_and_stems_are_kept(encoding, suffix):
    pipeprep.resize("in", "out_{size}", size=[8, "4x6"], encoding=encoding)
    names = [f"{stem}.{suffix}" for stem in ("cat/a.b", "cat/deep/ü 1", "dog/c")]
    for folder, size in (("out_8", (8, 8)), ("out_4x6", (6, 4))):
        assert sorted(bytes_of(folder)) == sorted(
            [".pipeprep.json", *(str(Path(name)) for name in names)]
        )
        images = [Image.open(f"{folder}/{name}") for name in names]
        assert [(number_in(image), image.size) for image in images] == [(k, size) for k in range(3)]


def test_up_to_date_update_and_repair():
    assert again() == ("written", 3)
    assert again() == ("up to date", 0)
    put("in/dog/d.jpg", 7)
    put("in/dog/c.bmp", 8)
    assert "dog/c  was changed" in str(pipeprep.verify("out", source="in"))
    assert again() == ("updated", 2)
    whole = bytes_of("out")
    flip("out/dog/c.jpg", 620)
    Path("out/dog/d.jpg").unlink()
    assert [f.cause for f in pipeprep.verify("out").stores[0].faults] == [
        "is damaged",
        "is missing",
    ]
    assert again() == ("repaired", 2) and bytes_of("out") == whole


def test_overwrite_replaces_only_its_own_files():
    again()
    put("out/notes.txt", "mine")
    shutil.rmtree("in/dog")
    for options, words in (({}, "would lose"), ({"size": 4}, "another recipe")):
        with pytest.raises(pipeprep.StoreError, match=words):
            again(**options)
    again(size=4, encoding="png", overwrite=True)
    pipeprep.resize("in", "fresh", size=4, encoding="png")
    assert bytes_of("out") == bytes_of("fresh") | {"notes.txt": b"mine"}


def test_a_file_in_the_way_stops_the_run():
    put("out/dog/c.jpg", b"precious")
    with pytest.raises(pipeprep.StoreError, match=r"dog/c\.jpg"):
        again(overwrite=True)
    assert list(bytes_of("out").values()) == [b"precious"]


@pytest.mark.parametrize("output", ["in", ".", "in/dog"])
def test_the_source_is_never_written_over(output):
    put("in/c.jpg", 5)
    put("in/dog/c.jpg", 6)
    before = bytes_of("in")
    with pytest.raises(pipeprep.PipeprepError):
        pipeprep.resize("in", output, size=8, overwrite=True)
    assert bytes_of("in") == before


def test_a_folder_with_bad_images_is_not_taken_for_finished():
    put("in/dog/bad.jpg", b"")
    with pytest.raises(pipeprep.DataError, match=r"bad\.jpg"):
        again()
    assert not pipeprep.verify("out").ok
    with pytest.raises(pipeprep.StoreError, match="unfinished"):
        pipeprep.pack("out", "s.h5")
    assert again(skip_bad=True) == ("written", 0)
    assert pipeprep.verify("out", source="in").ok


def test_a_users_image_under_a_name_of_ours_is_theirs():
    again()
    theirs = put("out/dog/c.jpg", photo()).read_bytes()
    with pytest.raises(pipeprep.StoreError, match="in the way"):
        again()
    shutil.rmtree("in/dog")
    again(overwrite=True)
    assert Path("out/dog/c.jpg").read_bytes() == theirs


@pytest.mark.skipif(sys.platform == "win32", reason="links need privileges")
def test_a_source_that_links_into_the_output_is_refused():
    again()
    before = bytes_of("out")
    Path("links").mkdir()
    Path("links/dog").symlink_to("../out/dog")
    with pytest.raises(pipeprep.UsageError, match="links into"):
        pipeprep.resize("links", "out", size=4, overwrite=True)
    assert bytes_of("out") == before
