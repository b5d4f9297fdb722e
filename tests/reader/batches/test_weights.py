"""`weights` and `epoch_size`. Each target of `numbered` is its row's number."""

import itertools

import numpy as np
import pytest
from PIL import Image

import pipeprep
from pipeprep.reader.torch import Loader
from tests.drawing import put
from tests.helpers import packed
from tests.reader.batches.test_passes import ALL, rows

WEIGHTS = np.array([0] * 10 + [1] * 28 + [14, 58])


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_each_row_comes_its_due_over_all_ranks(numbered, ranks):
    options = {"weights": WEIGHTS, "epoch_size": 300, "world_size": ranks}
    loaders = [Loader(numbered, 7, rank=rank, **options) for rank in range(ranks)]
    epochs = [[row for loader in loaders for row in rows(loader)] for _ in range(2)]
    assert np.bincount(epochs[0]).tolist() == (3 * WEIGHTS).tolist() and epochs[0] != epochs[1]
    assert {len(loader) for loader in loaders} == {len(list(loader)) for loader in loaders}
    assert len(loaders[0]) == -(-300 // ranks // 7) and len(loaders[0].sampler) == 300 // ranks


def test_short_epochs_keep_the_proportions(numbered):
    loader = Loader(numbered, 10, seed=0, weights=WEIGHTS, epoch_size=10)
    counts = np.bincount([row for _ in range(300) for row in rows(loader)])
    assert not counts[:10].any() and np.abs(counts - 30 * WEIGHTS).max() < 25


def test_a_series_of_weights_is_matched_by_id(numbered):
    import pandas as pd

    by_id = pd.Series(WEIGHTS, pd.Index(pipeprep.open(numbered).ids, name="id"))[::-1]
    loader = Loader(numbered, 10, weights=by_id, epoch_size=100)
    assert np.bincount(rows(loader)).tolist() == WEIGHTS.tolist()


def test_an_epoch_too_long_to_draw_is_refused(numbered):
    with pytest.raises(pipeprep.UsageError, match="at most 50,000,000"):
        Loader(numbered, 10, epoch_size=10**11)


def test_weights_can_be_a_column(store):
    view = store.subset(store.table["age"] > 0)
    named, given = (Loader(view, 4, seed=0, weights=one) for one in ("AGE", view.table["age"]))
    assert list(named.sampler) == list(given.sampler) != list(range(len(view)))
    with pytest.raises(pipeprep.UsageError, match=store.ids[np.isnan(store.table["age"])][0]):
        Loader(store, 4, weights="age")
    with pytest.raises(pipeprep.UsageError, match="is text"):
        Loader(store, 4, weights="patient")


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
@pytest.mark.parametrize("size", [12, 60])
def test_every_row_comes_before_any_comes_again(numbered, shuffle, size):
    ranks = [Loader(numbered, 3, shuffle, epoch_size=size, rank=k, world_size=2) for k in range(2)]
    seen = [row for _ in range(120 // size) for loader in ranks for row in rows(loader)]
    assert sorted(seen) == sorted(ALL * 3) and (size > 40 or len(set(seen[:36])) == 36)


@pytest.mark.parametrize(
    "order", [{"weights": WEIGHTS}, {"balance": True}, {"shuffle": True}, {"shuffle": "blocks"}]
)
def test_a_resume_gives_the_rest(numbered, order):
    options = {"seed": 5, "epoch_size": 30, "epoch": 1} | order
    whole, resumed = Loader(numbered, 4, **options), Loader(numbered, 7, **options)
    running = iter(whole)
    list(itertools.islice(running, 3))
    state = whole.state_dict()
    resumed.load_state_dict(state)
    assert [rows(resumed), rows(resumed)] == [rows(running), rows(whole)]
    changed = {"weights": WEIGHTS[::-1]} if "weights" in order else {"epoch_size": 31}
    with pytest.raises(pipeprep.UsageError, match=f"differs in {next(iter(changed))}"):
        Loader(numbered, 4, **options | changed).load_state_dict(state)


@pytest.mark.parametrize(
    "wrong",
    [
        {"weights": np.ones(39)},
        {"weights": -WEIGHTS},
        {"weights": np.zeros(40)},
        {"weights": {0: 1, 1: 5}},
        {"weights": "absent"},
        {"weights": WEIGHTS, "balance": True},
        {"weights": WEIGHTS, "shuffle": "blocks"},
        {"epoch_size": 0},
        {"epoch_size": 0.5},
    ],
)
def test_a_wrong_one_is_named(numbered, wrong):
    with pytest.raises(pipeprep.UsageError, match=next(iter(wrong))):
        Loader(numbered, 4, **wrong)


@pytest.mark.parametrize("adapter", ["Loader", "Batches", "tf_dataset"])
@pytest.mark.parametrize("cache", [None, "ram"])
def test_a_batch_may_have_more_rows_than_its_view(adapter, cache):
    from pipeprep.reader import keras

    for row in range(3):
        put(f"slides/{row}.png", Image.new("RGB", (16, 16), (51 * row,) * 3))
        put(f"masks/{row}.png", Image.new("L", (16, 16), row))
    store = packed("slides", masks="masks")
    reader = Loader if adapter == "Loader" else getattr(keras, adapter)
    options = {"epoch_size": 24, "size": 8, "augment": True, "normalize": "unit", "cache": cache}
    batches = [list(map(np.asarray, batch)) for batch in reader(store, 8, **options)]
    images, masks = (np.concatenate(parts).reshape(24, -1) for parts in zip(*batches, strict=True))
    assert len(batches) == 3 and np.bincount(masks[:, 0]).tolist() == [8, 8, 8]
    assert np.allclose(images, masks[:, :1] / 5, atol=1e-6)
