"""A store as the source of another."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import pipeprep
from pipeprep.imaging import codecs
from pipeprep.packing.output.draft import DraftWriter
from tests.conftest import LAYOUTS, ROOT
from tests.drawing import number_in, photo, put
from tests.helpers import bytes_of, damage_row, packed, psnr


def assert_same_labels(first, second):
    assert first.classes == second.classes
    pd.testing.assert_frame_equal(first.to_pandas(), second.to_pandas())


def source_sizes(store):
    return store.stored.contents.rows[["source_height", "source_width"]].tolist()


@pytest.mark.parametrize(("suffix", "encoding"), LAYOUTS)
def test_a_copy_decodes_nothing_and_loses_nothing(dataset, path, suffix, encoding, monkeypatch):
    options = dataset.options | {"folds": 2, "group": "patient"}
    source = packed(dataset.images, f"a.{suffix}", encoding=encoding, **options)
    can_copy = path.suffix != ".npy" or encoding == "raw"
    with monkeypatch.context() as patch:
        if can_copy:
            patch.delattr(codecs, "decode_into")
        assert pipeprep.pack(source.path, path).outputs[0].decoded == (0 if can_copy else 12)
    copy = pipeprep.open(path)
    assert_same_labels(copy, source)
    np.testing.assert_array_equal(copy[:], source[:])
    np.testing.assert_array_equal(copy.prepare(f"images/{dataset.ids[0]}.jpg"), copy[0])
    assert source_sizes(copy) == source_sizes(source)
    assert copy.stored.contents.folds == source.stored.contents.folds
    assert pipeprep.verify(path, source=source.path, labels="labels.csv").ok
    assert pipeprep.verify(path, source="images").ok
    for again in ({}, {"size": 16, "folds": 2, "group": "patient"}, {"like": source.path}):
        assert pipeprep.pack(source.path, path, **again).outputs[0].status == "up to date"


@pytest.mark.parametrize("name", ["raw.h5", "jpeg.h5", "raw.npy", "jpeg.tfrec", "png.tfrec"])
def test_a_version_1_store_is_a_source(name):
    source = pipeprep.open(ROOT / "tests/stores/version_1" / name)
    report = pipeprep.pack(source.path, "s{size}.h5", size=[8, 4])
    assert [output.decoded for output in report.outputs] == [0, 4]
    for output in report.outputs:
        store = pipeprep.open(output.path)
        assert_same_labels(store, source)
        assert list(map(number_in, store)) == [3, 1, 0, 2]
        assert pipeprep.verify(output.path, source=source.path).ok


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ({}, {}),
        ({"encoding": "jpeg"}, {}),
        ({"mode": "rgba"}, {"mode": "gray"}),
        ({"fit": "shorter"}, {"fit": "crop"}),
        ({"fit": "longer", "encoding": "png"}, {"fit": "pad", "dtype": "float32"}),
        ({"dtype": "float16"}, {}),
        ({"dtype": "uint16"}, {"dtype": "uint8"}),
        ({"channels": "a,b,c,d", "encoding": "png"}, {}),
        ({"transform": np.flipud}, {}),
    ],
)
def test_a_smaller_store_is_repeated_by_prepare_and_like(first, then):
    photos = [photo(seed=n).convert("L" if "channels" in first else "RGB") for n in range(4)]
    files = [put(f"in/x_{name}.png", image) for name, image in zip("abcd", photos, strict=True)]
    source = packed("in", "a.h5", size=64, **first)
    store = packed("a.h5", "b.h5", size=24, **then)
    transform = first.get("transform")
    given = files if "channels" in first else files[0]
    np.testing.assert_array_equal(store.prepare(given, transform), store[0])
    np.testing.assert_array_equal(
        packed("in", "c.h5", like="b.h5", transform=transform)[:], store[:]
    )
    np.testing.assert_array_equal(packed("a.h5", "d.h5", like="b.h5")[:], store[:])
    assert source_sizes(store) == source_sizes(source)
    direct = packed("in", "e.h5", size=24, **first | then | {"encoding": "raw"})
    scale = 255 if store.dtype.kind == "f" else 1
    assert psnr(store[0] * scale, direct[0] * scale) > 25


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("b.h5", {"size": 32}, "enlarge=True"),
        ("b.h5", {"no_exif": True}, "no_exif=True"),
        ("b.h5", {"id": "patient"}, "needs a table"),
        ("a.h5", {"overwrite": True}, "own source"),
        ("link.h5", {"size": 8, "overwrite": True}, "own source"),
    ],
)
def test_what_a_store_cannot_give_is_refused(dataset, name, options, words):
    packed(dataset.images, "a.h5", **dataset.options)
    os.link("a.h5", "link.h5")
    before = bytes_of("a.h5")
    with pytest.raises(pipeprep.UsageError, match=words):
        pipeprep.pack("a.h5", name, **options)
    assert bytes_of("a.h5") == before and not Path("b.h5").exists()
    assert packed("a.h5", "c.h5", size=32, enlarge=True).shape == (12, 32, 32, 3)


def test_other_labels_keep_pixels_and_folds(dataset, path):
    source = packed(dataset.images, "a.h5", folds=2, **dataset.options)
    labels = pd.DataFrame({"file": [f"im{n}.jpg" for n in range(12)], "y": list("xy" * 6)})
    assert pipeprep.pack("a.h5", path, labels=labels).outputs[0].decoded == 0
    store = pipeprep.open(path)
    assert list(map(number_in, store)) == list(range(12)) and store.targets.tolist() == [0, 1] * 6
    assert store.table["fold"][dataset.numbers].tolist() == source.table["fold"].tolist()
    assert pipeprep.verify(path, source="a.h5", labels=labels).ok
    assert set(packed("a.h5", "b.h5", folds=3).table["fold"]) == {0, 1, 2}
    by_patient = packed("a.h5", "c.h5", target="patient", where="label!=0")
    assert [by_patient.classes[k] for k in by_patient.targets] == [
        f"p{n:02}" for n in dataset.numbers if n % 3
    ]
    part = packed("a.h5", "d.h5", where="fold=1")
    assert_same_labels(part, source.split(1)[1])
    assert pipeprep.verify("d.h5", source="a.h5").ok


def test_like_never_leaves_other_class_numbers():
    put("one/b/0.png", 0), put("two/a/1.png", 1), put("two/b/2.png", 2)
    packed("one", "one.h5"), packed("two", "two.h5")
    with pytest.raises(pipeprep.UsageError, match="target="):
        packed("one.h5", like="two.h5")
    assert packed("one.h5", like="two.h5", target="label").targets.tolist() == [1]


@pytest.mark.parametrize("size", [16, 8])
def test_a_changed_source_updates_and_a_damaged_one_is_named(dataset, path, size):
    packed(dataset.images, "a.h5", **dataset.options).close()
    pipeprep.pack("a.h5", path, size=size)
    put(f"images/{dataset.ids[2]}.jpg", 40)
    packed(dataset.images, "a.h5", **dataset.options).close()
    (change,) = pipeprep.verify(path, source="a.h5").stores[0].changes
    assert change.name == dataset.ids[2]
    (output,) = pipeprep.pack("a.h5", path, size=size).outputs
    assert (output.status, output.decoded) == ("updated", int(size == 8))
    pipeprep.pack("a.h5", f"fresh/{path}", size=size)
    assert bytes_of(path) == bytes_of(f"fresh/{path}")
    damage_row(path, 1)
    assert pipeprep.pack("a.h5", path, size=size).outputs[0].status == "repaired"
    damage_row("a.h5", 3)
    with pytest.raises(pipeprep.DataError, match=f"{dataset.ids[3]}  is damaged in the source"):
        pipeprep.pack("a.h5", "b.h5", size=size)
    assert len(packed("a.h5", "b.h5", size=size, skip_bad=True)) == 11


@pytest.mark.parametrize("size", [16, 8])
def test_an_interrupted_run_resumes(dataset, path, size, monkeypatch):
    packed(dataset.images, "a.h5", **dataset.options)
    append, written = DraftWriter.append, []

    def interrupted(writer, rows, *rest):
        written.extend(rows.tolist())
        append(writer, rows, *rest)
        if len(written) == len(rows):
            raise KeyboardInterrupt

    monkeypatch.setattr(DraftWriter, "append", interrupted)
    monkeypatch.setattr("pipeprep.store.payloads._RUN_BYTES", 3000)
    monkeypatch.setattr("pipeprep.packing.output.draft.LARGEST_WRITE_BYTES", 3000)
    with pytest.raises(KeyboardInterrupt):
        pipeprep.pack("a.h5", path, size=size)
    assert 0 < len(written) < 12
    assert list(map(number_in, packed("a.h5", path, size=size))) == dataset.numbers
    assert written == list(range(12))


@pytest.mark.parametrize("first", ["a.h5", "a.npy", "a.tfrec"])
@pytest.mark.parametrize("size", [16, 8])
def test_masks_come_along(path, first, size):
    masks = np.random.default_rng(0).integers(0, 3, (3, 16, 16), np.uint8)
    for number, mask in enumerate(masks):
        put(f"in/{number}.png", Image.new("RGB", (16, 16), (number, 0, 0)))
        put(f"masks/{number}.png", Image.fromarray(mask))
    paths = [f"in/{number}.png" for number in range(3)]
    packed(paths, first, size=16, masks="masks", encoding="raw")
    store, step = packed(first, path, size=size), 16 // size
    np.testing.assert_array_equal(store.masks[:], masks[:, step // 2 :: step, step // 2 :: step])
    assert pipeprep.verify(path, source=first).ok and pipeprep.verify(path, source=paths).ok
    assert pipeprep.pack(first, path, size=size).outputs[0].status == "up to date"
    with pytest.raises(pipeprep.UsageError, match="`masks=` needs the original"):
        pipeprep.pack(first, "b.h5", masks="masks")


def five_bands(data):
    return np.random.default_rng(len(data)).integers(0, 4096, (32, 32, 5), np.uint16)


@pytest.mark.parametrize(
    "options",
    [
        {"bands": "all"},
        {"bands": "4,1,2,3", "window": "minmax"},
        {"bands": "2", "window": "900:800"},
    ],
)
def test_bands_and_windows_are_not_applied_twice(options):
    file = put("in/a.scan", b"\1\2\3")
    source = packed("in", "a.h5", decode=five_bands, **options)
    assert pipeprep.pack("a.h5", "b.npy").outputs[0].decoded == 0
    again = pipeprep.pack("a.h5", "b.npy", decode=five_bands, **options)
    assert again.outputs[0].status == "up to date"
    store = packed("a.h5", "c.h5", size=16, filter="nearest")
    np.testing.assert_array_equal(store[0], source[0][1::2, 1::2])
    np.testing.assert_array_equal(store.prepare(file, decode=five_bands), store[0])
    np.testing.assert_array_equal(packed([file], like="c.h5", decode=five_bands)[:], store[:])
    assert pipeprep.verify("c.h5", source="a.h5").ok
    with pytest.raises(pipeprep.UsageError):
        pipeprep.pack("a.h5", "d.h5", window="5:10")


@pytest.fixture
def grouped():
    """Image n is patient n // 2's."""
    table = pd.DataFrame({"id": [f"im{n}" for n in range(12)], "label": list("abc") * 4})
    table.assign(patient=np.arange(12) // 2, grade=[1, None, 2] * 4).to_csv("t.csv", index=False)
    for n in range(12):
        put(f"in/im{n}.png", n)
    return packed("in", "grouped.h5", size=8, labels="t.csv", folds=2, group="patient")


@pytest.mark.parametrize("change", ["folds", "labels", "no_target"])
def test_new_folds_keep_the_sources_groups_together(grouped, change):
    changes = {"folds": 3, "labels": pd.read_csv("t.csv")[["id", "label"]], "no_target": True}
    for count in (2, 3):
        options = {"folds": count, change: changes[change]}
        folds = packed(grouped, f"{count}.h5", **options).table["fold"]
        assert folds[::2].tolist() == folds[1::2].tolist() and len(set(folds)) == options["folds"]


def test_naming_the_same_target_again_keeps_its_numbers(grouped):
    part = packed(grouped, "part.h5", where="grade=2")
    for options in ({"target": "LABEL"}, {"target_type": "class"}, {"fill_target": "a"}):
        assert packed(part, overwrite=True, **options).targets.tolist() == [2] * 4


def test_filled_targets_stay_filled(grouped):
    filled = packed(grouped, "filled.h5", target="grade", fill_target=0)
    assert packed(filled, target_type="real").targets.tolist() == [1, 0, 2] * 4


def test_a_part_chosen_by_its_drawn_fold_verifies_against_the_originals(grouped):
    part = packed(grouped.path, where="fold=0")
    assert part.ids.tolist() == grouped.split(0)[1].ids.tolist()
    assert pipeprep.verify(part, source="in", labels="t.csv").ok
    put("in/new.png", 13)
    assert not pipeprep.verify(part, source="in").ok


@pytest.mark.parametrize("size", [None, 4])
def test_some_rows_of_an_open_store_are_a_source(grouped, path, size):
    view = grouped.select(["im8", "im2", "im5", "im11"])
    copy = packed(view, path.with_name(f"copy{path.suffix}"), size=size)
    order = copy.ids.tolist()  # TFRecords are sorted by fold.
    assert sorted(order) == sorted(view.ids) and (
        path.suffix == ".tfrec" or order == list(view.ids)
    )
    assert_same_labels(copy, view.select(order))
    assert [f"im{number_in(image)}" for image in copy] == order
    for source in (view, grouped, "in"):
        assert pipeprep.verify(copy, source=source, labels="t.csv").ok
    assert packed("in", like=view, labels="t.csv").classes == ["a", "b", "c"]


def test_a_view_is_never_taken_for_its_whole_store(grouped):
    for view in (grouped.with_targets(None), pipeprep.concat([grouped]), grouped.subset([1, 1])):
        with pytest.raises(pipeprep.UsageError, match="this view of grouped"):
            packed(view)
    with pytest.raises(pipeprep.UsageError, match="needs a whole store"):
        pipeprep.info(grouped.subset([0]))
