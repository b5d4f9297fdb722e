"""Images with no mask, or with several, and what is recorded about their pairing."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import pipeprep
from tests.drawing import put
from tests.fields.test_mask_layouts import assert_true, blob, draw, runs, show
from tests.helpers import bytes_of, packed

PARTS = {"masks": "gt", "mask_pattern": "{id}_{n:d}", "assume_empty": True}
PLANES = {"masks": "gt", "mask_pattern": "{class}/{id}", "assume_empty": True}


def parts():
    """Images with no mask, one and two."""
    for count in range(3):
        show(f"in/im{count}.png", sum((blob(k, k + 1) for k in range(count)), blob(0, 0)))
        for k in range(count):
            draw(f"gt/im{count}_{k}.png", blob(k, k + 1))
            draw(f"gt/organ{10 * k + 2}/im{count}.png", blob(k, 255))


def faults(path="s.h5", **options):
    return [(one.name, one.cause) for one in pipeprep.verify(path, **options).stores[0].changes]


@pytest.mark.parametrize("options", [PARTS, PLANES], ids=["merged", "planes"])
def test_several_masks_go_through_every_output(path, options):
    parts()
    store = packed("in", path, **options)
    assert_true(store, 3)
    assert store.masks.classes == (["organ2", "organ12"] if options is PLANES else None)
    pipeprep.resize("in", "small", size="24x32", **options)
    np.testing.assert_array_equal(packed("small", "again.h5").masks[:], store.masks[:])
    assert pipeprep.verify(path, "small", source="in").ok


@pytest.mark.parametrize("kind", ["zip", "tar.gz"])
def test_several_masks_come_from_an_archive(kind):
    parts()
    archive = shutil.make_archive(f"../{Path.cwd().name}-data", kind.replace("tar.gz", "gztar"))
    assert_true(packed(f"{archive}/in", **PLANES | {"masks": f"{archive}/gt"}), 3)
    assert pipeprep.verify("s.h5", source=f"{archive}/in").ok


def test_an_update_follows_each_mask_that_comes_or_goes():
    parts()
    packed("in", **PARTS)
    draw("gt/im0_7.png", blob(3))
    Path("gt/im2_1.png").unlink()
    assert faults(source="in") == [(name, "has its mask changed") for name in ("im0", "im2")]
    store = packed("in", **PARTS)
    np.testing.assert_array_equal(store.masks[:], [blob(3), blob(0), blob(0)])
    packed("in", "fresh.h5", **PARTS)
    assert bytes_of("fresh.h5") == bytes_of("s.h5")


def test_a_mask_that_changes_its_class_is_made_again():
    parts()
    packed("in", **PLANES)
    Path("gt/organ2/im1.png").rename("gt/organ12/im1.png")
    assert faults(source="in") == [("im1", "has its mask changed")]
    assert packed("in", **PLANES).masks[1].any(axis=(0, 1)).tolist() == [False, True]
    shutil.rmtree("gt/organ2")
    like = packed("in", "val.h5", like="s.h5", **PLANES)
    assert like.masks.classes == ["organ2", "organ12"]


@pytest.mark.parametrize(
    ("name", "values", "options", "message"),
    [
        ("im2_2.png", blob(0, 3), PARTS, "with im2_2.png: the image's masks have both 1 and 3"),
        ("im2_2.png", blob(4)[1:], PARTS, "with im2_2.png: it is 23x32"),
        ("im2_2.png", blob(4, 255), PARTS, "some masks hold 0 and 1, and others 0 and white"),
        ("im2_1.bmp", blob(1, 2), PARTS, "could have any of"),
        ("im7_1.png", blob(1), PARTS, "im7_1.png  has no image"),
        ("organ2/im0.png", blob(1) + blob(2, 2), PLANES, "a plane says only yes or no"),
    ],
)
def test_masks_that_do_not_add_up_stop(name, values, options, message):
    parts()
    draw("gt/im2_1.png", blob(1))
    draw(f"gt/{name}", values)
    with pytest.raises(pipeprep.DataError, match=message):
        packed("in", **options)


def test_a_mask_that_fits_several_images_stops():
    for case in "ab":
        show(f"in/{case}/1.png", blob(0))
    draw("gt/1.png", blob(0))
    for options in ({}, {"pattern": "{case}/{n}", "mask_pattern": "{n}"}):
        with pytest.raises(pipeprep.DataError, match=r"gt/1\.png  fits several images"):
            packed("in", masks="gt", assume_empty=True, **options)


def test_assuming_empty_needs_some_mask():
    parts()
    with pytest.raises(pipeprep.DataError, match="there are no masks in gt"):
        packed("in", **PARTS | {"mask_pattern": "{id}_mask"})
    with pytest.raises(pipeprep.UsageError, match=r"assume.empty"):
        packed("in", assume_empty=True)


def test_a_word_for_masks_may_be_a_label_or_chance():
    for number in range(3):
        put(f"faces/{number}_mask.png", number)
        put(f"faces/{number}_bare.png", number + 3)
        put(f"sorted/mask/mask_{number}.png", number)
        put(f"sorted/plain/{number}.png", number + 3)
    with pytest.raises(pipeprep.DataError, match="may be masks"):
        pipeprep.resize("faces", "small", size=8)
    assert len(packed("faces", "a.h5", pattern="{n}_{label}")) == 6
    assert len(packed("faces", "b.h5", pattern="**/*")) == 6
    assert len(packed("sorted", "c.h5", target_type="class")) == 6


RUNS = {"labels": "t.csv", "rle": "runs", "rle_order": "columns"}


def test_relative_runs_come_back_as_they_were_written():
    masks = [blob(0), blob(3) + blob(4), np.ones((24, 32), np.uint8)]
    cells = [runs(mask, relative=True) for mask in masks]
    assert [pipeprep.to_rle(mask, "columns", relative=True) for mask in masks] == cells
    for number, mask in enumerate(masks):
        show(f"in/{number}.png", mask)
    put("t.csv", "\n".join(["id,runs", *(f"{k},{cell}" for k, cell in enumerate(cells))]))
    with pytest.raises(pipeprep.DataError, match=r"rle.relative"):
        packed("in", skip_bad=True, **RUNS)
    assert_true(packed("in", rle_relative=True, **RUNS), 3)
    pipeprep.resize("in", "small", size="24x32", rle_relative=True, **RUNS)
    assert pipeprep.verify("s.h5", labels="t.csv").ok
    assert_true(packed("small", "again.h5", rle_relative=True, **RUNS), 3)


def test_a_change_to_relative_makes_the_rows_again():
    show("in/a.png", blob(0))
    put("t.csv", "id,runs\na,2 1")
    assert packed("in", **RUNS).masks[0].argmax() == 32
    assert packed("in", rle_relative=True, **RUNS).masks[0].argmax() == 64
    put("t.csv", "id,runs\na,40 2 9 3")
    with pytest.raises(pipeprep.DataError, match=r"rle.relative"):
        packed("in", **RUNS)


def test_rows_that_were_assumed_are_verified_and_updated():
    for number in range(3):
        show(f"in/{number}.png", blob(number))
    put("t.csv", f"id,runs\n1,{runs(blob(1))}")
    options = RUNS | {"assume_empty": True}
    assert packed("in", **options).ids.tolist() == ["1", "0", "2"]
    pipeprep.resize("in", "small", size=8, **options)
    assert pipeprep.verify("s.h5", labels="t.csv", source="in").ok
    put("t.csv", f"id,runs\n2,{runs(blob(2))}")
    assert faults(labels="t.csv") == [(name, "has its mask changed in the table") for name in "12"]
    assert packed("in", **options).masks[:].any(axis=(1, 2)).tolist() == [True, False, False]


def test_several_masks_reach_other_processes(monkeypatch):
    from pipeprep.packing.render import dispatch

    parts()
    packed("in", "threads.h5", **PLANES)
    monkeypatch.setattr(dispatch, "_suits_processes", lambda *_: True)
    packed("in", "processes.h5", jobs=2, **PLANES)
    assert bytes_of("threads.h5") == bytes_of("processes.h5")


def test_skip_bad_loses_no_plane():
    parts()
    put("in/im2.png", b"")
    with pytest.raises(pipeprep.DataError, match=r"every image of 1 class of the mask: organ12"):
        packed("in", skip_bad=True, **PLANES)


def test_runs_in_any_order_are_sound_if_they_cannot_be_relative():
    show("in/a.png", blob(2))
    pairs = np.array(runs(blob(2)).split()).reshape(-1, 2)
    put("t.csv", f"id,runs\na,{' '.join(pairs[::-1].ravel())}")
    assert_true(packed("in", **RUNS), 1)
    assert_true(packed("in", **RUNS), 1)


def test_mask_files_are_not_images_without_runs():
    for number in range(3):
        show(f"in/1_{number}.tif", blob(number))
        draw(f"in/1_{number}_mask.tif", blob(number, 255))
    put("t.csv", "\n".join(["id,runs", *(f"1_{k},{runs(blob(k))}" for k in range(3))]))
    with pytest.raises(pipeprep.DataError, match=r"1_\{name:d\}"):
        packed("in", assume_empty=True, **RUNS)
    assert_true(packed("in", subset=True, **RUNS), 3)
