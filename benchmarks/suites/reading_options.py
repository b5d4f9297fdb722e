"""What each of the readers' options costs, alone and all together, through each adapter."""

import itertools
import time
from contextlib import nullcontext
from unittest import mock

import numpy as np

import pipeprep
from benchmarks.harness import Bench, table
from benchmarks.peers.recipes import FULL_RECIPE
from benchmarks.suites.reading import photo_store
from pipeprep.reader.augment import Augment

_BATCH, _WARM_UP = 64, 8
# The best of a few spells counts, since one that touches fresh memory can be several times slower.
_SPELLS, _SECONDS = 3, 0.25
# The rows that are packed, and how often a view repeats them so that an epoch outlasts the timing.
_STORES = {32: (3000, 1500), 224: (2000, 100), 512: (500, 100)}
_KINDS = FULL_RECIPE | {"rot90": True, "shear": 10, "blur": 0.01}


def _cases(size: int) -> dict[str, dict[str, object]]:
    others = {
        "normalize": {"normalize": "imagenet"},
        "normalize, float16": {"normalize": "imagenet", "dtype": "float16"},
        "columns": {"columns": ["age"]},
        "balance": {"balance": True},
        "cache": {"cache": "ram"},
        "size, 3/4": {"size": size * 3 // 4},
        "each, idle": {"each": lambda image, rng: image},
    }
    together = {name: value for options in others.values() for name, value in options.items()}
    return {
        "nothing": {},
        **{name: {"augment": Augment(**{name: amount})} for name, amount in _KINDS.items()},
        "hflip, vflip": {"augment": "hflip vflip"},
        "hflip, no OpenCV": {"augment": "hflip"},
        "hflip, vflip, no OpenCV": {"augment": "hflip vflip"},
        "rot90, no OpenCV": {"augment": "rot90"},
        **others,
        "weights": {"weights": "age"},
        "all together": together | {"augment": Augment(**_KINDS)},
    }


def _rate(batches, warm_up: int) -> float:
    running = iter(batches)
    for _ in range(warm_up):
        next(running)
    return max(_spell(running) for _ in range(_SPELLS))


def _spell(running) -> float:
    started, count = time.perf_counter(), 0
    # What was read ahead has been used up in warming, since the loop does nothing else.
    for _ in running:
        count += _BATCH
        if count >= 8 * _BATCH and time.perf_counter() - started > _SECONDS:
            break
    return count / (time.perf_counter() - started)


def _writing_floats(images: np.ndarray, arrays: int):
    """One thread, from bytes in RAM into so many arrays of floats in turn, which exist already."""
    outputs = [np.empty((_BATCH, *images.shape[1:]), np.float32) for _ in range(arrays)]
    starts = itertools.cycle(range(0, len(images) - _BATCH + 1, _BATCH))
    for floats, start in zip(itertools.cycle(outputs), starts):
        floats[:] = images[start : start + _BATCH]
        yield floats


def reading_options(bench: Bench) -> str:
    from pipeprep.reader.keras import Batches, tf_dataset
    from pipeprep.reader.torch import Loader

    bench.scratch()
    header, rates = [], {}
    for size, (count, copies) in _STORES.items():
        store = pipeprep.open(photo_store(bench, "raw.h5", size, count))
        floats = {
            f"NumPy writing those floats, {words}": _rate(
                _writing_floats(store[:], arrays), _WARM_UP
            )
            for arrays, words in ((1, "to one array"), (2, "to two in turn"))
        }
        view = store.subset(np.tile(np.arange(len(store)), copies))
        for adapter in (Loader, Batches, tf_dataset):
            header.append(f"{adapter.__name__}, {size} px")
            for name, given in _cases(size).items():
                warm_up = 4 * len(store) // _BATCH if name == "cache" else _WARM_UP
                hidden = mock.patch("pipeprep.reader.changes.turning.has_opencv", lambda: False)
                with hidden if name.endswith("no OpenCV") else nullcontext():
                    batches = adapter(view, _BATCH, shuffle=True, seed=0, **given)
                    rates.setdefault(name, []).append(_rate(batches, warm_up))
            for name, rate in floats.items():
                rates.setdefault(name, []).append(rate)
    rows = [[name, *(f"{rate:,.0f}" for rate in line)] for name, line in rates.items()]
    return table(["images/s, raw", *header], rows)
