import inspect
import pickle
import re

import numpy as np
import pytest

import pipeprep
from tests.drawing import draw_dataset, number_in
from tests.helpers import packed


def test_indexing(any_store, textured):
    store, everything = any_store, any_store[:]
    assert (len(store), store.shape, store.dtype) == (23, (23, 16, 16, 3), np.uint8)
    for index in (
        7,
        -1,
        np.int32(3),
        slice(3, 20, 4),
        slice(None, None, -1),
        [9, 2, 2],
        [],
        store.targets == 1,
    ):
        assert np.array_equal(store[index], everything[index])
    for index in (23, -24, [0, 23], 1.5, (1, 2)):
        with pytest.raises(IndexError):
            store[index]
    assert store.ids.tolist() == textured.ids and store.targets.tolist() == textured.targets
    assert np.array_equal(store.prepare(textured.images / f"{store.ids[4]}.jpg"), store[4])


def test_views_keep_images_beside_labels(any_store):
    rows = np.array([9, 2, 2, 20, 5])[[4, 0, 1]]
    view = any_store.subset([9, 2, 2, 20, 5]).subset([4, 0, 1])
    for same in (
        view,
        view.load(),
        pickle.loads(pickle.dumps(view.load())),
        view.load().subset(slice(None)),
    ):
        assert np.array_equal(same[:], any_store[rows])
        assert np.array_equal(same.ids, any_store.ids[rows])
        assert np.array_equal(same.targets, any_store.targets[rows])
        assert np.array_equal(same.table["patient"], any_store.table["patient"][rows])
    assert len(pickle.dumps(any_store.load())) < 1000


def test_changing_what_was_read_changes_nothing(store):
    for source in (store, store.load()):
        source[0][:] = 0
        assert source[0].any()
    with pytest.raises(ValueError, match="read-only"):
        store.targets[0] = 2


@pytest.mark.parametrize(("dtype", "white"), [("uint8", 255), ("uint16", 65535), ("float16", 1)])
def test_stats_equal_numpy_for_any_view(textured, dtype, white):
    store = packed(textured.images, size=300, dtype=dtype, folds=2)
    for view in (store, *store.split(0), store.subset([3, 3, 4])):
        values = view[:].astype(np.float64) / white
        np.testing.assert_allclose(
            view.stats(), [values.mean((0, 1, 2)), values.std((0, 1, 2))], atol=1e-9
        )


def test_a_pickle_of_a_replaced_store_is_refused(store, textured):
    saved = pickle.dumps(store.subset([1]))
    packed(textured.images, shuffle=True, **textured.options)
    with pytest.raises(pipeprep.StoreError, match="replaced"):
        pickle.loads(saved)


def test_more_shards_than_can_be_kept_open(tmp_path):
    data = draw_dataset(tmp_path, 200)
    store = packed(data.images, "s.tfrec", shards=200, **data.options)
    assert list(map(number_in, store[:])) == data.numbers


def test_a_transform_is_inspected_once_and_not_for_each_image(textured, monkeypatch):
    def both(image, mask):
        return 255 - image, mask

    inspected, signature = [], inspect.signature
    monkeypatch.setattr(
        inspect, "signature", lambda f, **k: inspected.append(f) or signature(f, **k)
    )
    store = packed(textured.images, "inverted.h5", transform=both, jobs=1, **textured.options)
    assert (store[:] == 255 - packed(textured.images, **textured.options)[:]).all()
    assert 0 < inspected.count(both) <= 2


def test_public_docstrings_have_every_argument_and_an_example():
    from pipeprep.reader import augment, keras, torch
    from pipeprep.reader.batches import feed

    methods = {
        pipeprep.Store: "subset select split with_targets with_columns to_pandas load stats "
        "restore prepare close",
        torch.Loader: "set_epoch state_dict load_state_dict",
        keras.Batches: "callback",
    }
    public = [getattr(kind, name) for kind, names in methods.items() for name in names.split()]
    public += [torch.Loader, torch.Dataset, augment.Augment, keras.Batches]
    public += [keras.tf_dataset, keras.tfrecord_dataset]
    arguments = {one: set(inspect.signature(one).parameters) - {"self"} for one in public}
    arguments[feed.FeedOptions] = set(feed.FeedOptions.__annotations__)
    for one, names in arguments.items():
        about, _, described = inspect.getdoc(one).partition("Arguments:")
        assert "\n\n    " in about, one
        assert set(re.findall(r"^    (\w+): ", described, re.MULTILINE)) == names, one
        if "options" in names:
            assert all(name in described for name in feed.FeedOptions.__annotations__)
