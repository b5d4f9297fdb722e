import pickle
from pathlib import Path

import numpy as np
import pytest

import pipeprep
from pipeprep import UsageError, concat
from pipeprep.model import limits
from tests.conftest import LAYOUTS, ROOT
from tests.drawing import noise, number_in, put
from tests.helpers import damage_row, packed, python


def store_of(name, table, first=0, **options):
    """A store of a table written as `label,age|cat,3|dog,4`. Its images count from `first`."""
    header, *rows = table.split("|")
    folder = Path(name).stem
    for n in range(first, first + len(rows)):
        put(f"{folder}/im{n}.png", n)
    lines = [f"id,{header}", *(f"im{first + n},{row}" for n, row in enumerate(rows))]
    labels = put(f"{folder}.csv", "\n".join(lines))
    return packed(folder, name, **{"size": 8, "labels": labels, "target": "label"} | options)


def named(view):
    return [view.classes[target] for target in view.targets]


@pytest.fixture
def pets():
    return store_of("pets.h5", "label,site,age|dog,b,1|cat,a,2|dog,,3|dog,b,4")


@pytest.fixture
def wild():
    table = "label,Site,year|fox,c,7|ant,a,8|dog,c,9"
    return store_of("wild.tfrec", table, 4, encoding="png", shards=2)


def test_every_layout_joins_every_other(textured):
    stores = [
        packed(textured.images, f"{encoding}.{suffix}", encoding=encoding, **textured.options)
        for suffix, encoding in LAYOUTS
    ]
    views = [one.subset(slice(k, None, 2)) for k, one in enumerate(stores)]
    joined = concat([concat(views[:3]), views[3].load(), concat(views[4:]).load(), views[0]])
    views.append(views[0])
    rows = np.random.default_rng(0).integers(len(joined), size=200)
    images = np.concatenate([view[:] for view in views])[rows]
    mixed = joined.subset(rows)
    for same in (mixed, mixed.load(), pickle.loads(pickle.dumps(mixed)), concat([mixed])):
        assert np.array_equal(same[:], images) and np.array_equal(same[-1], images[-1])
        for name in ("ids", "targets", "source_sizes"):
            expected = np.concatenate([getattr(view, name) for view in views])[rows]
            assert np.array_equal(getattr(same, name), expected)
        assert same.rows_checksum() == mixed.rows_checksum()
    assert np.allclose(
        mixed.stats(), np.array([images.mean((0, 1, 2)), images.std((0, 1, 2))]) / 255
    )
    assert "hdf5 + npy + tfrecord" in mixed._repr_html_() and "raw.h5 + jpeg.h5" in repr(mixed)
    assert np.array_equal(joined.prepare(textured.images / "im3.jpg"), stores[0].select("im3")[0])
    assert joined[[]].shape == (0, 16, 16, 3) and joined.subset([]).source_sizes.shape == (0, 2)


def test_a_store_of_the_first_format_version_joins_a_new_one():
    old = pipeprep.open(ROOT / "tests/stores/version_1/raw.h5")
    put("in/a.png", 1)
    new = packed("in", "new.npy", size=old.image_shape[:2]).with_targets(old.targets[:1])
    joined = concat([new, old])
    assert np.array_equal(joined[::-1], np.concatenate([new[:], old[:]])[::-1])
    assert joined.source_sizes[:2].tolist() == [[36, 48], [0, 0]]
    assert joined.classes == old.classes and joined.targets[0] == old.targets[0]


def test_rows_of_their_own_shapes_join_any_others(pets):
    for n in range(3):
        put(f"in/{n}.png", noise(40 + 16 * n, 32, n))
    own = [
        packed("in", "a.h5", size=32, fit="shorter", encoding="jpeg"),
        packed("in", "b.tfrec", size=20, fit="longer", encoding="raw"),
    ]
    views = [own[0], pets.with_targets(None), own[1]]
    joined, expected = concat(views), [image for view in views for image in view]
    assert joined.shape == (10, None, None, 3)
    rows = [9, 0, 4, 1, 8, 3]
    for same in (joined, joined.load(), pickle.loads(pickle.dumps(joined))):
        assert all(
            np.array_equal(a, expected[row]) for a, row in zip(same[rows], rows, strict=True)
        )
    values = np.concatenate([image.reshape(-1, 3) for image in expected]) / 255
    assert np.allclose(joined.stats(), [values.mean(0), values.std(0)])
    with pytest.raises(UsageError, match="different recipes"):
        joined.prepare("in/0.png")


@pytest.mark.parametrize("options", [{"size": 9}, {"mode": "gray"}, {"dtype": "uint16"}])
def test_images_that_differ_are_refused(pets, options):
    with pytest.raises(UsageError, match=r"cannot be joined.*\n  pets.h5  8x8x3 uint8\n  b.h5"):
        concat([pets, store_of("b.h5", "label|cat|dog", **options)])


def test_channels_in_another_order_are_refused():
    for number, name in enumerate(("red", "blue")):
        put(f"in/a_{name}.png", noise(8, 8, number).convert("L"))
    first, second = (
        packed("in", f"{names[0]}.h5", channels=names)
        for names in (["red", "blue"], ["blue", "red"])
    )
    with pytest.raises(UsageError, match=r"red.h5  8x8x2 uint8 \(red, blue\)"):
        concat([first, second])
    put("bands/a.tif", noise(8, 8))
    first, second = (packed("bands", f"{k}.h5", bands=k) for k in ("1,2,3", "3,2,1"))
    with pytest.raises(UsageError, match=r"\(3, 2, 1\)"):
        concat([first, second])


def test_channels_stacked_from_a_resized_folder_keep_their_order():
    for number, name in enumerate(("red", "blue")):
        put(f"in/a_{name}.png", noise(8, 8, number).convert("L"))
    pipeprep.resize("in", "small", size=8, quiet=True)
    first = packed("small", "first.h5", channels="red,blue")
    assert len(concat([first, packed("in", "same.h5", channels="red,blue")])) == 2
    with pytest.raises(UsageError, match=r"\(blue, red\)"):
        concat([first, packed("small", "other.h5", channels="blue,red")])


@pytest.mark.parametrize("options", [{}, {"bands": "1,2,3"}])
def test_other_windows_are_refused_also_after_a_resize(options):
    put("in/a.png", noise(8, 8))
    brain = packed("in", "brain.h5", window="40:80", **options)
    pipeprep.resize("in", "small", size=8, window="100:200", quiet=True, **options)
    wide = packed("in", "wide.h5", window="100.0:200", **options)
    resized = packed("small", "resized.h5")
    for other in (wide, resized):
        with pytest.raises(UsageError, match=r'(?s)window="40:80".*window="100:200"'):
            concat([brain, other])
    assert len(concat([wide, resized, packed("in", "plain.h5")])) == 3


def test_bands_keep_their_order_through_a_resize():
    put("in/a.png", noise(8, 8))
    pipeprep.resize("in", "small", size=8, bands="3,2,1", quiet=True)
    resized = packed("small", "resized.h5")
    first, second = concat([resized, packed("in", "same.h5", bands="3,2,1")])
    assert (first == second).all()
    with pytest.raises(UsageError, match=r"\(3, 2, 1\)"):
        concat([resized, packed("in", "other.h5", bands="1,2,3")])


@pytest.mark.parametrize("cache", [None, "ram"])
def test_a_loader_resizes_each_row_as_its_own_store_would(cache):
    from pipeprep.reader.torch import Loader

    for n in range(3):
        put(f"in/{n}.png", noise(130 + 16 * n, 128, n))
    stores = [
        packed("in", "a.h5", size=128, fit="shorter", encoding="jpeg"),
        packed("in", "b.npy", size=24),
        packed("in", "c.tfrec", size=40, fit="longer", encoding="png"),
    ]

    def images(view):
        return next(iter(Loader(view, 9, size=16, cache=cache)))[0].numpy()

    rows = np.random.default_rng(0).permutation(9)
    expected = np.concatenate(list(map(images, stores)))[rows]
    assert np.array_equal(images(concat(stores).subset(rows)), expected)


def test_large_raw_rows_go_to_their_places_and_are_checked(textured):
    stores = [
        packed(textured.images, name, size=size, encoding="raw")
        for size in (16, 80)
        for name in (f"{size}.h5", f"{size}.tfrec")
    ]
    rows = np.random.default_rng(0).permutation(46)
    for pair in (stores[:2], stores[2:]):
        joined = concat(pair)
        assert np.array_equal(joined[rows], np.concatenate([one[:] for one in pair])[rows])
        damage_row(pair[1].path, 3)
        with pytest.raises(pipeprep.StoreError, match=f"image {pair[1].ids[3]} is damaged"):
            joined[rows]


def test_weights_come_from_a_column_of_the_view(pets, wild):
    from pipeprep.reader.torch import Loader

    joined = concat([pets.with_columns(weight=0), wild.with_columns(weight=1)])
    batch = next(iter(Loader(joined, 7, weights="weight", keys=["row"])))
    assert set(batch["row"].tolist()) <= {4, 5, 6}


def test_only_a_list_of_stores_is_taken(pets):
    for wrong in ([], pets, "pets.h5", ["pets.h5"], None):
        with pytest.raises(UsageError, match="list of one or more open stores"):
            concat(wrong)


def test_classes_and_columns_are_matched_by_name(pets, wild):
    joined = concat([pets, wild])
    assert joined.classes == ["cat", "dog", "ant", "fox"]
    assert named(joined) == ["dog", "cat", "dog", "dog", "fox", "ant", "dog"]
    assert joined.table["site"].tolist() == ["b", "a", "", "b", "c", "a", "c"]
    frame = joined.to_pandas()
    assert frame.age.fillna(0).tolist() == [1, 2, 3, 4, 0, 0, 0]
    assert frame.year.fillna(0).tolist() == [0, 0, 0, 0, 7, 8, 9]
    rest, chosen = joined.split(2, column="age")
    assert len(rest) == 6 and chosen.classes == joined.classes
    assert list(map(number_in, joined.select(["im6", "im1"]))) == [6, 1]
    with pytest.raises(UsageError, match="more than once"):
        concat([joined, pets]).select(["im1"])


def test_a_column_is_text_if_any_store_has_text_in_it(pets):
    def joined(*columns):
        views = [pets.subset([0, 1]).with_columns(x=cells) for cells in columns]
        return concat(views).table["x"].tolist()

    assert joined([1, 2], [3, 4]) == [1, 2, 3, 4]
    assert joined([1.0, np.nan], ["a", "1"]) == ["1", "", "a", "1"]
    assert np.array_equal(joined([1, 2], ["", ""]), [1, 2, np.nan, np.nan], equal_nan=True)
    assert joined([2**60 + 1, 2], [0.5, 1]) == [str(2**60 + 1), "2", "0.5", "1"]


def test_pseudo_labels_join_class_numbers(pets):
    put("test/im9.png", 9)
    test = packed("test", "test.npy", size=8)
    with pytest.raises(UsageError, match=r"only some have targets(.|\n)*test.npy  no target"):
        concat([pets, test])
    assert concat([pets.with_targets(None), test]).targets is None
    assert named(concat([test.with_targets([0]), pets]))[:2] == ["cat", "dog"]
    assert named(concat([pets, test.with_targets(["dog"])]))[-1] == "dog"
    assert named(concat([pets, test.subset([]).with_targets([])])) == named(pets)
    soft = concat([pets, test.with_targets([[0.25, 0.75]])])
    assert soft.targets.tolist() == [[0, 1], [1, 0], [0, 1], [0, 1], [0.25, 0.75]]
    assert soft.targets.dtype == np.float32 and soft.classes == ["cat", "dog"]
    turned = test.with_targets([[0.25, 0.75]], classes=["fox", "cat"])
    assert concat([soft, turned]).targets[-2:].tolist() == [[0.25, 0.75, 0], [0.75, 0, 0.25]]
    assert concat([pets, test.with_targets([0.25])]).targets.tolist() == [1, 0, 1, 1, 0.25]
    assert concat([pets, test.with_targets([0.25], classes=["dog", "cat"])]).targets[-1] == 0.75
    for wrong, message in (
        ([2], "no class number 2"),
        ([[0.5, 0.25, 0.25]], "must have 2 numbers"),
        ([1.5], "classes, and others real"),
    ):
        with pytest.raises(UsageError, match=message):
            concat([pets, test.with_targets(wrong)])


def test_numbers_join_numbers():
    grades, more = store_of("a.h5", "label|0|2"), store_of("b.h5", "label|4|1")
    joined = concat([grades, more])
    assert joined.targets.tolist() == [0, 2, 4, 1] and joined.classes == list("01234")
    assert concat([grades, more.with_targets([3.5, 0.5])]).targets.tolist() == [0, 2, 3.5, 0.5]
    signed = concat([grades, store_of("c.h5", "label|-1|1")])
    assert signed.targets.tolist() == [0, 2, -1, 1] and signed.classes is None
    with pytest.raises(UsageError, match="classes, and others real"):
        concat([grades, store_of("d.h5", "age|1.5|2.5", target="age")])


def test_classes_with_two_readings_are_refused(pets):
    with pytest.raises(UsageError, match="Cat, cat may or may not be one"):
        concat([pets, store_of("a.h5", "label|Cat|dog")])
    numbered = store_of("b.h5", "label|1|0")
    with pytest.raises(UsageError, match="others only numbers"):
        concat([pets, numbered])
    renamed = numbered.with_targets(numbered.targets, classes=["dog", "cat"])
    assert named(concat([pets, renamed]))[4:] == ["cat", "dog"]


def test_several_target_columns_are_matched_by_name():
    first = store_of("a.h5", "x,y|1.5,2|3,4", target=["x", "y"])
    second = store_of("b.h5", "y,x|5.5,6|7,8", target=["y", "x"])
    assert concat([first, second]).targets.tolist() == [[1.5, 2], [3, 4], [6, 5.5], [8, 7]]
    with pytest.raises(UsageError, match="different columns"):
        concat([first, store_of("c.h5", "x,z|1,2|3,4", target=["x", "z"])])


@pytest.mark.parametrize("large", [False, True])
def test_multi_label_targets_and_long_text(monkeypatch, pets, large):
    from pipeprep.reader.torch import Loader

    if large:
        monkeypatch.setattr(limits, "LARGE_ARRAY_BYTES", 8)
    table = f"label,site|fox;ant,{'x' * 500}|dog;ant,a|fox,a"
    tags = store_of("tags.h5", table, 4, multi_label=True)
    joined = pickle.loads(pickle.dumps(concat([pets.subset([0, 1]), tags])))
    assert isinstance(joined.labels.targets, np.ndarray) != large
    assert (joined.table["site"].dtype == object) == large
    assert joined.classes == ["cat", "dog", "ant", "fox"]
    expected = [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 1], [0, 1, 1, 0], [0, 0, 0, 1]]
    assert joined.targets.tolist() == expected == [list(t) for t in joined.to_pandas().target]
    assert next(iter(Loader(joined.subset([3, 0]), 2)))[1].tolist() == [expected[3], expected[0]]
    assert list(map(number_in, joined.split("a", column="site")[1].select(["im6", "im1"]))) == [
        6,
        1,
    ]
    assert len(list(Loader(joined, 1, balance=True, columns="site"))) == 5
    assert "multi-label" in joined._repr_html_()
    soft = concat([joined, pets.subset([0]).with_targets([[0.5, 0.75]])])
    assert soft.targets.tolist() == [*expected, [0.5, 0.75, 0, 0]]


@pytest.mark.parametrize("adapter", ["Loader", "Batches", "tf_dataset"])
@pytest.mark.parametrize("options", [{}, {"cache": "ram"}, {"shuffle": "blocks"}])
def test_every_adapter_serves_a_view_of_a_concatenation(pets, wild, adapter, options):
    from pipeprep.reader import keras, torch

    joined = concat([wild.subset([2, 0, 1]), pets]).select([f"im{n}" for n in range(7)])
    view = joined.with_targets(np.arange(7) / 2).subset(slice(1, None))
    make = getattr(torch if adapter == "Loader" else keras, adapter)
    sites = {1: [1, 0, 0], 2: [0, 0, 0], 3: [0, 0, 1], 4: [0, 1, 0], 5: [1, 0, 0], 6: [0, 1, 0]}
    seen = {}
    for (images, features), targets in make(view, 4, columns="site", **{"shuffle": True} | options):
        images = images.permute(0, 2, 3, 1) if adapter == "Loader" else images
        assert list(map(number_in, images)) == (2 * np.asarray(targets)).tolist()
        seen |= dict(zip(map(number_in, images), np.asarray(features).tolist(), strict=True))
    assert seen == sites


def test_balance_draws_soft_labels_by_their_likeliest_class(pets):
    from pipeprep.reader.torch import Loader

    view = concat([pets, pets.with_targets([[0.25, 0.75]] * 4)])
    ((_, targets),) = Loader(view, 8, balance=True, cache="device")
    assert targets.argmax(1).sum() == 4


def test_a_loader_resumes_only_on_the_same_rows(pets):
    from pipeprep.reader.torch import Loader

    other = store_of("other.npy", "label|cat|dog|cat|dog", 4)
    loader = Loader(concat([pets, other]), 2, shuffle=True, seed=1)
    batches = iter(loader)
    next(batches)
    state = loader.state_dict()
    again = Loader(concat([pipeprep.open("pets.h5").load(), other]), 2, shuffle=True, seed=1)
    again.load_state_dict(state)
    assert [images.tolist() for images, _ in again] == [images.tolist() for images, _ in batches]
    with pytest.raises(UsageError, match="differs in rows"):
        Loader(concat([other, pets]), 2, shuffle=True, seed=1).load_state_dict(state)


SPAWNED = """
import pipeprep, torch
from pipeprep.reader.torch import Dataset
from tests.drawing import number_in

both = pipeprep.concat([pipeprep.open("pets.h5").with_targets([0] * 4), pipeprep.open("wild.tfrec")])
dataset = Dataset(both.select(["im5", "im0", "im4"]))
((images, targets),) = torch.utils.data.DataLoader(dataset, 3, num_workers=1, multiprocessing_context="spawn")
print([(number_in(image.permute(1, 2, 0)), both.classes[t]) for image, t in zip(images, targets)])
"""


def test_spawned_workers_get_the_same_view(pets, wild):
    printed = python(f"import sys; sys.path.append({str(ROOT)!r})" + SPAWNED)
    assert printed.strip() == "[(5, 'ant'), (0, 'cat'), (4, 'fox')]"


def test_damage_replacement_and_closing_reach_each_store(pets, wild):
    joined = concat([pets, wild])
    saved = pickle.dumps(joined)
    damage_row("pets.h5", 2)
    with pytest.raises(pipeprep.StoreError, match=r"pets\.h5: image im2 is damaged"):
        joined[[5, 2]]
    joined.close()
    for one in (pets, wild, joined):
        with pytest.raises(pipeprep.StoreError, match="closed"):
            one[0]
    store_of("wild.tfrec", "label,Site,year|fox,c,1|ant,a,8|dog,c,9", 4, encoding="png", shards=2)
    with pytest.raises(pipeprep.StoreError, match="replaced"):
        pickle.loads(saved)
