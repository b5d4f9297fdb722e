import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import xxhash

import pipeprep
from tests.conftest import LAYOUTS
from tests.drawing import put
from tests.helpers import bytes_of, damage_row, flip, packed


def files_of(path):
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


@pytest.mark.parametrize("suffix", ["h5", "npy", "tfrec"])
def test_every_changed_byte_and_every_cut_is_reported(suffix):
    put("in/a.png", 1)
    put("in/b.png", 2)
    path = Path(f"s.{suffix}")
    options = {"shards": 2, "encoding": "png"} if suffix == "tfrec" else {}
    packed("in", path, size=2, labels=put("t.csv", "id,label\na,x\nb,y\n"), **options)
    for file in files_of(path):
        whole = file.read_bytes()
        for position in range(len(whole)):
            flip(file, position, 1 << position % 8)
            assert not pipeprep.verify(path).ok, (file, position)
            flip(file, position, 1 << position % 8)
        for size in reversed(range(len(whole))):
            os.truncate(file, size)
            assert not pipeprep.verify(path).ok, (file, size)
        file.write_bytes(whole + b"\0")
        assert not pipeprep.verify(path).ok
        file.write_bytes(whole)
    assert pipeprep.verify(path).ok


@pytest.mark.parametrize(("suffix", "encoding"), LAYOUTS)
def test_damaged_rows_are_named_refused_and_repaired(dataset, suffix, encoding):
    path, options = Path(f"s.{suffix}"), dataset.options | {"encoding": encoding}
    packed(dataset.images, path, **options)
    whole = bytes_of(path)
    for row in (2, 7):
        damage_row(path, row)
    assert [fault.name for fault in pipeprep.verify(path).stores[0].faults] == [
        dataset.ids[2],
        dataset.ids[7],
    ]
    store = pipeprep.open(path)
    assert store[[0, 1, 3]].shape == (3, 16, 16, 3)
    for read in (
        lambda: store[7],
        lambda: store[5:9],
        store.subset([7]).load,
        store.subset([7]).stats,
    ):
        with pytest.raises(pipeprep.StoreError, match=dataset.ids[7]):
            read()
    (output,) = pipeprep.pack(dataset.images, path, **options).outputs
    assert (output.status, output.decoded) == ("repaired", 2) and bytes_of(path) == whole


def test_damage_anywhere_is_repaired(dataset, path):
    packed(dataset.images, path, folds=2, **dataset.options)
    whole = bytes_of(path)
    for file in files_of(path):
        size = file.stat().st_size
        for position in [0, *range(5, size, size // 12 + 1), min(140, size - 1)]:
            flip(file, position)
            packed(dataset.images, path, folds=2, **dataset.options)
            assert bytes_of(path) == whole, (file, position)
        for harm in (lambda: os.truncate(file, size // 2), file.unlink):  # noqa: B023
            harm()
            packed(dataset.images, path, folds=2, **dataset.options)
            assert bytes_of(path) == whole, file


def test_a_damaged_table_is_named_and_never_read(dataset, path):
    packed(dataset.images, path, **dataset.options)
    file = path / "index/pipeprep.npy" if path.is_dir() else path
    flip(file, file.read_bytes().rindex(np.float64(5.5).tobytes()))
    assert "table column age" in str(pipeprep.verify(path))
    with pytest.raises(pipeprep.StoreError, match="table column age"):
        pipeprep.open(path)


def test_missing_and_stray_shards_are_named(dataset):
    packed(dataset.images, "s.tfrec", shards=3, **dataset.options)
    shutil.move("s.tfrec/s01-4.tfrec", "s.tfrec/extra-4.tfrec")
    report = str(pipeprep.verify("s.tfrec"))
    assert "s01-4.tfrec  is missing" in report and "extra-4.tfrec  is no part" in report
    with pytest.raises(pipeprep.StoreError, match=r"s01-4\.tfrec"):
        pipeprep.open("s.tfrec")


def resealed(change, version=b"2"):
    """Rewrite the manifest with a right checksum, as a stranger could."""
    file = Path("s.tfrec/manifest.json")
    manifest = json.loads(file.read_text())
    del manifest["pipeprep"], manifest["checksum"]
    change(manifest)
    body = json.dumps(manifest).encode()[1:]
    checksum = xxhash.xxh3_64_hexdigest(version + body).encode()
    file.write_bytes(b'{"pipeprep": %s, "checksum": "%s",%s' % (version, checksum, body))


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m["parts"][0].update(name="../other.tfrec"),
        lambda m: m["files"].update({"../labels.csv": [0, ""]}),
        lambda m: m["arrays"]["ids"].update(shape=[10**12]),
        lambda m: m["arrays"]["ids"].update(dtype="|O"),
        lambda m: m["arrays"]["rows"].update(offset=-(10**30)),
        lambda m: m.update(shape=[10**6, 10**6, 3]),
        lambda m: m.update(shape=[8, 8, 3]),
        lambda m: m.update(steps=[]),
        lambda m: m.update(target={"kind": "class", "columns": 5}),
        lambda m: m.update(parts=[]),
        lambda m: m.pop("arrays"),
    ],
)
def test_a_strangers_manifest_gets_a_plain_error(dataset, change):
    packed(dataset.images, "s.tfrec", **dataset.options)
    resealed(change)
    with pytest.raises(pipeprep.StoreError):
        pipeprep.open("s.tfrec")[:]


def test_a_stored_transform_is_never_imported(dataset):
    packed(dataset.images, "s.tfrec", **dataset.options)
    put("trap.py", "open('sprung', 'w')")
    resealed(lambda m: m["steps"][0].update(transform="trap:go", transform_hash="0"))
    with pytest.raises(pipeprep.UsageError, match="trap:go"):
        pipeprep.open("s.tfrec").prepare("images/im0.jpg")
    with pytest.raises(pipeprep.UsageError, match="trap:go"):
        packed(dataset.images, like="s.tfrec")
    assert not Path("sprung").exists()


def test_a_later_format_is_neither_misread_nor_repaired(dataset):
    packed(dataset.images, "s.tfrec", **dataset.options)
    resealed(lambda manifest: None, version=b"3")
    for action in (
        lambda: pipeprep.open("s.tfrec"),
        lambda: packed(dataset.images, "s.tfrec", **dataset.options),
    ):
        with pytest.raises(pipeprep.StoreError, match="upgrade pipeprep"):
            action()
