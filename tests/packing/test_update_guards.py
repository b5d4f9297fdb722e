"""Updates that must not be stale, lose work, or change what the user set."""

import os
import shutil
import stat
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pipeprep
from pipeprep.files import tree
from tests.conftest import ROOT
from tests.drawing import draw_dataset, number_in, photo, put
from tests.helpers import bytes_of, flip, packed, python

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs links and POSIX modes")


@pytest.fixture
def settled(monkeypatch):
    """File times count at once, where pipeprep would distrust them for two seconds."""
    monkeypatch.setattr(tree, "_SETTLED_NS", 0)


def test_folders_that_trade_names_trade_pixels(settled, path, monkeypatch):
    # Files unpacked in one tick of the clock have equal times.
    monkeypatch.setattr(tree, "change_time", lambda path, status: 0)
    for number, name in enumerate(["cat", "dog"]):
        os.utime(put(f"in/{name}/a.bmp", number), (10**9, 10**9))
    packed("in", path, size=8).close()
    for old, new in (("cat", "spare"), ("dog", "cat"), ("spare", "dog")):
        os.rename(f"in/{old}", f"in/{new}")
    store = packed("in", path, size=8)
    assert dict(zip(store.ids, map(number_in, store), strict=True)) == {"cat/a": 1, "dog/a": 0}


def test_overwrite_trusts_no_file_time(monkeypatch):
    monkeypatch.setattr("pipeprep.files.folder.file_token", lambda path, status: 7)
    put("in/a.bmp", 1)
    packed("in", size=8).close()
    put("in/a.bmp", 2)
    assert number_in(packed("in", size=8, overwrite=True)[0]) == 2


@pytest.mark.parametrize("options", [{"size": 4}, {}])
def test_a_repeat_run_opens_no_source(settled, monkeypatch, options):
    for number in range(3):
        put(f"in/{number}.png", Image.fromarray(np.full((8, 8), 999 * number, np.uint16)))
    assert packed("in", **options).dtype == np.uint16
    monkeypatch.setattr("pipeprep.files.folder.Folder.read", lambda *_: pytest.fail("it was read"))
    assert pipeprep.pack("in", "s.h5", **options).outputs[0].status == "up to date"


def test_one_hot_positions_stay_and_a_wider_feature_is_reported():
    put("in/a.jpg", 0)
    put("in/b.jpg", 1)
    packed("in", size=8, labels=put("t.csv", "id,label,site\na,0,head\nb,1,Torso\n")).close()
    packed("in", "test.h5", like="s.h5", labels="t.csv")
    put("t.csv", "id,label,site\na,0,head\nb,1,torso\n")
    assert (
        "site has new values (torso)"
        in pipeprep.pack("in", "s.h5", size=8, labels="t.csv").notes[0]
    )
    assert pipeprep.open("s.h5").labels.categories["site"] == ["Torso", "head", "torso"]
    assert "one-hot" in str(pipeprep.verify("s.h5", "test.h5"))
    assert pipeprep.pack("in", "s.h5", size=8, labels="t.csv").outputs[0].status == "up to date"
    pipeprep.pack("in", "test.h5", like="s.h5", labels="t.csv")
    assert "one-hot" not in str(pipeprep.verify("s.h5", "test.h5"))


@posix_only
@pytest.mark.parametrize("name", ["s.h5", "s.npy", "s.tfrec", "small"])
def test_an_update_keeps_permissions(dataset, name):
    build = pipeprep.resize if name == "small" else pipeprep.pack
    build("images", name, size=8)
    for entry in [Path(name), *Path(name).rglob("*")]:
        entry.chmod(0o750 if entry.is_dir() else 0o440)
    put("images/im0.jpg", 99)
    if name != "small":
        put("images/new.jpg", 98)  # A shard's name changes with its count.
    assert build("images", name, size=8).outputs[0].status == "updated"
    for entry in [Path(name), *Path(name).rglob("*")]:
        assert stat.S_IMODE(entry.stat().st_mode) == (0o750 if entry.is_dir() else 0o440), entry


@pytest.mark.parametrize("damaged", [b'"count"', b"im10"])
def test_damage_does_not_let_another_job_replace_the_store(dataset, path, damaged):
    packed(dataset.images, path, size=8).close()
    whole = bytes_of(path)
    file = path
    if path.is_dir():
        file = path / ("manifest.json" if damaged == b'"count"' else "index/pipeprep.npy")
    flip(file, file.read_bytes().rindex(damaged) + 1)
    before = bytes_of(path)
    put("other/a.jpg", 1)
    for source, size in (("other", 8), ("images", 4)):
        with pytest.raises(pipeprep.StoreError, match=r"damaged|another recipe") as raised:
            pipeprep.pack(source, path, size=size)
        assert "overwrite=True" in str(raised.value) and bytes_of(path) == before
    assert pipeprep.pack("images", path, size=8).outputs[0].status == "repaired"
    assert bytes_of(path) == whole


@pytest.mark.parametrize("array", [None, "labels/fold"])
def test_a_repair_never_redraws_the_folds_unasked(array):
    for count in (11, 37):
        data = draw_dataset(Path(), count)
        with packed(data.images, folds=3, **data.options) as store:
            arrays = store.stored.manifest["arrays"]
    flip("s.h5", arrays[array]["offset"] if array else bytes_of("s.h5").rindex(b'"count"'))
    with pytest.raises(pipeprep.StoreError, match="folds"):
        packed(data.images, folds=3, **data.options)
    assert len(packed(data.images, folds=3, overwrite=True, **data.options)) == 37


@pytest.mark.parametrize("name", ["s.h5", "s.tfrec", "small"])
def test_a_mistyped_size_costs_no_unfinished_work(dataset, name):
    build = pipeprep.resize if name == "small" else pipeprep.pack
    put("images/im3.jpg", b"")
    for size in (16, 61):
        with pytest.raises(pipeprep.DataError):
            build("images", name, size=size)
    assert "Unfinished work" in build("images", name, size=6, skip_bad=True).notes[0]
    assert build("images", name, size=16, skip_bad=True, overwrite=True).outputs[0].decoded == 0
    assert not list(Path().rglob("*journal"))


@pytest.mark.parametrize(
    ("resized", "then"),
    [
        ({"size": 16}, {"size": 17}),
        ({"size": 16}, {"size": "8x32"}),
        ({"size": 32, "fit": "longer"}, {"size": 32}),
    ],
)
def test_a_resized_folder_is_enlarged_only_on_request(resized, then):
    put("in/a.jpg", photo())
    pipeprep.resize("in", "small", **resized)
    for build, output in ((pipeprep.pack, "s.h5"), (pipeprep.resize, "larger")):
        with pytest.raises(pipeprep.UsageError, match="enlarge=True"):
            build("small", output, **then)
        build("small", output, enlarge=True, **then)
    assert np.array_equal(packed("small", "like.h5", like="s.h5")[:], pipeprep.open("s.h5")[:])


def test_a_fit_that_the_resized_folder_rules_out_is_pointed_out(dataset):
    pipeprep.resize("images", "small", size=16)
    assert "cannot undo" in pipeprep.pack("small", "s.h5", size=16, fit="pad").notes[0]


@pytest.mark.parametrize("name", ["s.h5", "s.tfrec", "small"])
def test_an_output_that_is_up_to_date_takes_no_lock(name):
    draw_dataset(Path(), 4)
    put("images/im3.jpg", b"")
    call = f"pipeprep.{'resize' if name == 'small' else 'pack'}('images', 'out/{name}', size=8, skip_bad=True)"
    code = f"""
import os, sys, pipeprep
{call}
def refuse(event, arguments):
    writes = event in ("os.mkdir", "os.rename") or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
    if writes and os.path.abspath(str(arguments[0])).startswith(os.path.abspath("out")):
        raise PermissionError(13, "read-only")
sys.addaudithook(refuse)
print({call}.outputs[0].status)
"""
    assert python(code).strip() == "up to date"


def test_overwrite_remakes_rows_of_other_libraries_even_after_an_update():
    shutil.copytree(ROOT / "tests/stores/version_1/with_sources", ".", dirs_exist_ok=True)
    put("labels.csv", Path("labels.csv").read_text().replace("0,cat", "0,dog"))
    options = {"size": 16, "labels": "labels.csv", "folds": 2}
    assert pipeprep.pack("images", "s.h5", **options).outputs[0].decoded == 0
    assert pipeprep.pack("images", "s.h5", overwrite=True, **options).outputs[0].decoded == 6


def test_a_store_that_lost_its_index_folder_is_repaired(dataset):
    packed(dataset.images, "s.tfrec", folds=2, **dataset.options).close()
    whole = bytes_of("s.tfrec")
    shutil.rmtree("s.tfrec/index")
    packed(dataset.images, "s.tfrec", folds=2, **dataset.options)
    assert bytes_of("s.tfrec") == whole


def test_a_damaged_manifest_does_not_cost_the_tables_own_folds():
    put("in/a.jpg", 0)
    packed("in", size=8, labels=put("t.csv", "id,label,fold\na,0,1\n")).close()
    flip("s.h5", bytes_of("s.h5").rindex(b'"count"'))
    with pytest.raises(pipeprep.StoreError, match="overwrite=True"):
        packed("in", size=8, labels=put("t.csv", "id,label\na,0\n"))


def test_one_image_of_another_size_costs_no_finished_work():
    for number in range(40):
        put(f"in/{number}.png", number)
    odd = put("in/odd.png", photo())
    with pytest.raises(pipeprep.DataError, match="size="):
        packed("in", jobs=2)
    odd.unlink()
    assert pipeprep.pack("in", "s.h5").outputs[0].decoded < 10
