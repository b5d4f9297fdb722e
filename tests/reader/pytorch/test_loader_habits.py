"""Arguments that people bring from other loaders work, or get an answer that says what to do."""

import inspect
import threading

import pytest
import torch
from torch.utils.data import DataLoader, default_collate

import pipeprep
from pipeprep.reader.torch import Dataset, Loader
from tests.helpers import packed

SHUFFLED = {"shuffle": True, "seed": 1, "augment": True, "size": 6, "normalize": "unit"}


def assert_same(found, expected):
    torch.testing.assert_close(list(found), list(expected), rtol=0, atol=0)


def test_habits_from_other_loaders_are_answered(dataset):
    store = packed("images", size=8)
    with pytest.raises(TypeError, match=r"arguments: augmnet; there are .* augment"):
        Loader(store, 4, augmnet=True, num_workers=2)
    for augment in ("rotate", {"rotate": 15}):
        with pytest.raises(pipeprep.UsageError, match=r"reader\.augment .* rotate=15"):
            Loader(store, 4, augment=augment)


def test_keywords_that_manage_workers_leave_the_batches_as_they_are(numbered):
    habits = {"num_workers": 3, "pin_memory": True, "persistent_workers": True, "timeout": 5}
    habits |= {"prefetch_factor": 4, "multiprocessing_context": "spawn", "in_order": False}
    habits |= {"worker_init_fn": torch.manual_seed, "pin_memory_device": ""}
    assert_same(Loader(numbered, 7, **SHUFFLED, **habits), Loader(numbered, 7, **SHUFFLED))


def test_every_default_of_a_dataloader_is_taken(numbered):
    parameters = inspect.signature(DataLoader.__init__).parameters.values()
    defaults = {one.name: one.default for one in parameters if one.default is not one.empty}
    assert_same(Loader(numbered, **defaults), Loader(numbered, 1))


@pytest.mark.parametrize("workers", [0, 1])
def test_num_workers_limits_the_threads_that_run_each(numbered, workers):
    threads = set()

    def each(image, rng):
        threads.add(threading.current_thread())
        return image

    list(Loader(numbered, 4, each=each, num_workers=workers, worker_init_fn=pytest.fail))
    assert len(threads) == 1 and (threading.current_thread() in threads) == (workers == 0)


def test_num_workers_neither_stops_reading_ahead_nor_floods_the_machine(dataset):
    store = packed("images", size=8, encoding="jpeg")

    def threads(**options):
        return Loader(store, 4, **options).sampler.batches.feed.threads

    assert threads(num_workers=0) == threads(num_workers=32) == threads() > 0
    assert threads(num_workers=32, each=lambda image, rng: image) == threads()
    assert threads(num_workers=2, threads=3, each=lambda image, rng: image) == 3


def test_a_seed_goes_before_a_generator(numbered):
    both = Loader(numbered, 7, generator=torch.Generator().manual_seed(5), **SHUFFLED)
    assert_same(both, Loader(numbered, 7, **SHUFFLED))


def test_a_generator_decides_the_order(numbered):
    def rows(seed):
        loader = Loader(numbered, 40, True, generator=torch.Generator().manual_seed(seed))
        return next(iter(loader))[1].tolist()

    before = torch.get_rng_state()
    assert rows(1) == rows(1) != rows(2) and torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("options", [{}, {"columns": "age", "fill": 0}, {"keys": ["image"]}])
@pytest.mark.parametrize("has_target", [True, False])
def test_collate_fn_gets_the_samples_that_a_dataset_gives(store, options, has_target):
    view = store if has_target else store.with_targets(None)
    expected = DataLoader(Dataset(view, **options), 5, collate_fn=tuple)
    assert_same(Loader(view, 5, collate_fn=tuple, **options), expected)


def test_collate_fn_comes_after_augmentation(numbered):
    found = Loader(numbered, 7, collate_fn=default_collate, **SHUFFLED)
    assert_same(found, Loader(numbered, 7, **SHUFFLED))


@pytest.mark.parametrize(
    "wrong",
    [
        {"num_workers": -1},
        {"pin_memory": "yes"},
        {"generator": 3},
        {"collate_fn": "stack"},
        {"sampler": torch.utils.data.SequentialSampler(range(9))},
        {"batch_sampler": [[1, 2]]},
    ],
    ids=" ".join,
)
def test_a_keyword_that_cannot_be_followed_is_named(numbered, wrong):
    with pytest.raises(pipeprep.UsageError, match=next(iter(wrong))):
        Loader(numbered, 4, **wrong)
