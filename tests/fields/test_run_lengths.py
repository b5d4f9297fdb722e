"""Masks from a table's run lengths, and back."""

import numpy as np
import pytest

import pipeprep
from tests.drawing import photo, put
from tests.fields.test_masks import assert_masks, by_pillow, speckles, tag, turned
from tests.helpers import packed

OPTIONS = {"labels": "t.csv", "rle": "runs", "rle_order": "rows"}


def table(*rows, header="id,runs"):
    for name in {row.split(",")[0] for row in rows}:
        put(f"images/{name}.jpg", photo(4, 3))
    put("t.csv", "\n".join([header, *rows]))


def test_to_rle_counts_from_one_in_either_order():
    mask = np.array([[1, 1, 0], [0, 1, 1]])
    assert pipeprep.to_rle(mask, order="rows") == "1 2 5 2"
    assert pipeprep.to_rle(mask * 255, order="columns") == "1 1 3 2 6 1"
    assert pipeprep.to_rle(mask > 1, order="rows") == ""
    for wrong in (mask * 0.7, mask * [1, 2, 3], np.dstack([mask, mask])):
        with pytest.raises(pipeprep.UsageError):
            pipeprep.to_rle(wrong, order="rows")


def test_several_rows_of_an_image_make_one_mask():
    table("a,1 2,x", "b,,y", "c,-1,y", "a,2 2 12 1,x", header="id,runs,site")
    store = packed("images", **OPTIONS)
    assert store.ids.tolist() == ["a", "b", "c"] and store.targets is None
    assert store.table["site"].tolist() == ["x", "y", "y"] and "runs" not in store.table
    assert store.masks[0].tolist() == [[1, 1, 1, 0], [0, 0, 0, 0], [0, 0, 0, 1]]
    assert not store.masks[1:].any()
    down = packed("images", "down.h5", **OPTIONS | {"rle_order": "columns"})
    assert down.masks[0].tolist() == [[1, 0, 0, 0], [1, 0, 0, 0], [1, 0, 0, 1]]


@pytest.mark.parametrize("count", [1, 2, 3, 4, 11])
def test_overlapping_classes_get_a_plane_each(path, count):
    masks = [np.dstack([speckles(21, 14, 20 * n + k, 2) for k in range(count)]) for n in range(2)]
    rows = ["id,kind,runs"]
    for number, mask in enumerate(masks):
        put(f"images/im{number}.jpg", photo(21, 14), exif=tag(6))
        rows += [
            f"im{number}.jpg,{k},{pipeprep.to_rle(mask[..., k], 'rows')}" for k in range(count)
        ]
    put("t.csv", "\n".join(rows))
    expected = [
        np.dstack([by_pillow(turned(m[..., k], 6), (9, 9), "crop") for k in range(count)])
        for m in masks
    ]
    options = OPTIONS | {"rle_class": "kind", "mask_frame": "stored"}
    store = packed("images", path, size=9, fit="crop", **options)
    assert store.masks.classes == list(map(str, range(count)))
    assert_masks(store, expected)
    assert pipeprep.verify(path, source="images", labels="t.csv").ok
    pipeprep.resize("images", "small", size=9, fit="crop", **options)
    assert pipeprep.verify("small", source="images").ok
    assert_masks(packed("small", "plain.h5"), expected)
    assert_masks(packed("small", "with_table.h5", **options), expected)
    assert pipeprep.verify("with_table.h5", source="small", labels="t.csv").ok


@pytest.mark.parametrize("orientation", [3, 6])
@pytest.mark.parametrize("way_out", [{"mask_frame": "upright"}, {"no_exif": True}])
def test_runs_on_a_turned_image_stop_until_their_frame_is_given(orientation, way_out, path):
    table("a,1 2 7 3", "b,2 1", "c,")
    for name in "ac":
        put(f"images/{name}.jpg", photo(4, 3), exif=tag(orientation))
    options = OPTIONS | {"size": 12, "skip_bad": True}
    for job, output in ((pipeprep.pack, path), (pipeprep.pack, path), (pipeprep.resize, "small")):
        with pytest.raises(pipeprep.DataError, match='mask_frame="upright"') as stop:
            job("images", output, **options)
        assert str(stop.value).count("turned by its EXIF tag") == 1
    store = packed("images", path, **options, **way_out)
    runs = [pipeprep.to_rle(store.restore(row, store.masks[row]), "rows") for row in range(3)]
    assert runs == ["1 2 7 3", "2 1", ""]
    pipeprep.resize("images", "small", **options, **way_out)
    assert_masks(packed("small", "again.h5"), store.masks)


def test_where_chooses_among_the_rows_of_an_image():
    table("a,x,1 1", "a,y,2 1", "b,x,3 1", "c,y,4 1", header="id,rater,runs")
    store = packed("images", where="rater=y", **OPTIONS)
    assert store.ids.tolist() == ["a", "c"]
    assert [pipeprep.to_rle(mask, "rows") for mask in store.masks] == ["2 1", "4 1"]
    assert pipeprep.verify("s.h5", source="images", labels="t.csv").ok


def test_planes_keep_their_meaning():
    options, header = OPTIONS | {"rle_class": "kind"}, "id,kind,runs"
    table("a,cat,1 1", "a,dog,2 1", "b,dog,3 1", header=header)
    packed("images", **options)
    table("b,dog,3 1", "a,dog,2 1", header=header)
    (change,) = pipeprep.verify("s.h5", labels="t.csv").stores[0].changes
    assert (change.name, change.cause) == ("a", "has its mask changed in the table")
    assert pipeprep.pack("images", "s.h5", **options).outputs[0].decoded == 1
    for store in (pipeprep.open("s.h5"), packed("images", "val.h5", like="s.h5", **options)):
        assert store.masks.classes == ["cat", "dog"]
        assert store.masks[:].sum(axis=(0, 1, 2)).tolist() == [0, 2]
    table("b,dog,3 1", "a,ant,2 1", header=header)
    with pytest.raises(pipeprep.StoreError, match="classes cat, dog against ant, dog"):
        packed("images", **options)
    with pytest.raises(pipeprep.DataError, match="no plane for ant"):
        packed("images", "other.h5", like="s.h5", **options)
    table("b,dog,3 1", "a,ant,2 1", "a,dog,1 1", header=header)
    with pytest.raises(pipeprep.DataError, match='rle_class="kind"'):
        packed("images", "other.h5", **OPTIONS)


@pytest.mark.parametrize(
    ("runs", "message"),
    [
        ("11 3", "past the end, to pixel 13 of 3x4"),
        ("1 " + "9" * 30, "past the end"),
        ("0 3", "counted from 1"),
        ("1 2 3", "not pairs"),
        ("1 x", "not pairs"),
        ("5 3 4 3", "overlap"),
    ],
)
def test_bad_runs_stop_at_their_image(runs, message):
    table("a,1 12", f"b,{runs}")
    with pytest.raises(pipeprep.DataError, match=f"b.jpg  mask in the table: .*{message}"):
        packed("images", **OPTIONS)
    assert packed("images", skip_bad=True, **OPTIONS).masks[:].sum() == 12


def test_runs_are_never_laid_on_resized_images():
    table("a,1 2")
    pipeprep.resize("images", "large", size=8)
    with pytest.raises(pipeprep.UsageError, match="pixels of the originals"):
        packed("large", **OPTIONS)
    pipeprep.resize("images", "masked", size=8, **OPTIONS)
    table("a,1 3")
    with pytest.raises(pipeprep.DataError, match="out of date"):
        packed("masked", **OPTIONS)
