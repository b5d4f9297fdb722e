import io
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

import pipeprep
from tests.drawing import encoded, photo, put
from tests.helpers import bytes_of, flip, packed


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_an_archive_gives_the_same_bytes_as_its_folder(dataset, path, kind, tmp_path_factory):
    put("images/._im1.jpg", b"litter")
    archive = shutil.make_archive(tmp_path_factory.mktemp("archive") / "data", kind, ".")
    options = {"size": 16, "folds": 2, "jobs": 2}
    pipeprep.pack("images", "folder" / path, labels="labels.csv", **options)
    pipeprep.pack(f"{archive}/images", path, labels=f"{archive}/labels.csv", **options)
    assert bytes_of(path) == bytes_of("folder" / path)
    assert pipeprep.verify(path, source=f"{archive}/images").ok
    pipeprep.resize("images", "folder/small", size=8)
    pipeprep.resize(f"{archive}/images", "small", size=8)
    assert bytes_of("small") == bytes_of("folder/small")


def test_a_member_cannot_escape_the_output():
    with zipfile.ZipFile("data.zip", "w") as archive:
        archive.writestr("a/../../escaped.jpg", encoded(photo()))
    with pytest.raises(pipeprep.DataError, match="outside"):
        pipeprep.resize("data.zip", "deep/out", size=8)
    assert not list(Path().rglob("*.jpg"))


def test_a_link_in_a_tar_cannot_leave_it():
    secret = put("secret.jpg", 1).absolute()
    with tarfile.open("data.tar", "w") as archive:
        archive.add(secret, "a.jpg")
        for name, target in (("inner.jpg", "a.jpg"), ("outer.jpg", str(secret))):
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, target
            archive.addfile(link, io.BytesIO())
    assert packed("data.tar", size=8, skip_bad=True).ids.tolist() == ["a", "inner"]


def test_oversized_and_damaged_members_are_named():
    with zipfile.ZipFile("data.zip", "w") as archive:
        archive.writestr("flipped.jpg", encoded(photo()))
        archive.writestr("huge.jpg", b"x")
        archive.getinfo("huge.jpg").file_size = 3 * 10**9
    flip("data.zip", 2000)
    with pytest.raises(pipeprep.DataError, match=r"(?s)flipped.jpg.*checksum.*huge.jpg.*limit"):
        packed("data.zip", size=8)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_a_cut_archive_is_refused(dataset, kind):
    archive = Path(shutil.make_archive("data", kind, "images"))
    data = archive.read_bytes()
    for size in {len(data) // 2, len(data) // 1024 * 512 or 100, len(data) // 2048 * 512 or 100}:
        archive.write_bytes(data[:size])
        with pytest.raises(pipeprep.DataError, match="cut or damaged"):
            packed(archive, size=8)


@pytest.mark.skipif(sys.platform == "win32", reason="links need privileges")
def test_links_in_a_tar_are_followed_as_in_a_folder():
    put("data/train/a/1.jpg", 1)
    put("data/extra/2.jpg", 2)
    for name, target in {
        "train/b": "../extra",
        "extra/3.jpg": "2.jpg",
        "extra/4.jpg": "3.jpg",
        "train/a/up": "..",
    }.items():
        Path("data", name).symlink_to(target)
    shutil.make_archive("data", "tar", "data")
    assert (
        len(packed("data/train", "folder.h5", size=8)) == len(packed("data.tar/train", size=8)) == 4
    )
    assert bytes_of("s.h5") == bytes_of("folder.h5")
