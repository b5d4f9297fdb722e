"""Concatenations and stacks, each against a plain store of the same images."""

import statistics
import time

import numpy as np

import pipeprep
from benchmarks.corpora import write_labels
from benchmarks.harness import Bench, table

# The side, the corpus, how many of its images, and the batch size.
_JOBS = (32, "tiny", 50_000, 256), (256, "derm", 2_000, 64)
_LEAST_SECONDS = 0.4


def _rate(loader: object) -> float:
    started, count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - started) < _LEAST_SECONDS:
        count += sum(images.shape[:-3].numel() for images, _ in loader)
    return count / seconds


def _side_by_side(bench: Bench, loaders: list[object]) -> list[str]:
    """The rate of each of the two, and the second's share of the first's."""
    # They take turns, so that drift falls on both alike. The first turn warms them.
    turns = [list(map(_rate, loaders)) for _ in range(1 + 3 * bench.repeats)][1:]
    rates = [f"{statistics.median(own):,.0f}" for own in zip(*turns, strict=True)]
    return [*rates, f"{statistics.median(second / first for first, second in turns):.0%}"]


def concatenation(bench: Bench) -> str:
    """Two stores of equal size are the worst case: every shuffled batch has half of each."""
    from pipeprep.reader.torch import Loader

    rows = []
    for side, corpus, count, batch_size in _JOBS:
        source, numbers = bench.corpus(corpus, count), range(bench.capped(count))
        middle = len(numbers) // 2
        for encoding in ("raw", "jpeg"):
            folder, stores = bench.scratch(), []
            for number, some in enumerate((numbers, numbers[:middle], numbers[middle:])):
                labels, path = write_labels(folder / "t.csv", some), folder / f"{number}.h5"
                options = {"size": side, "encoding": encoding, "subset": True, "quiet": True}
                pipeprep.pack(source, path, labels=labels, **options)
                stores.append(pipeprep.open(path))
            views = stores[0], pipeprep.concat(stores[1:])
            for normalize in (None, "imagenet"):
                loaders = [Loader(view, batch_size, True, normalize=normalize) for view in views]
                job = f"{side} px {encoding}", "normalised" if normalize else "uint8"
                rows.append([*job, *_side_by_side(bench, loaders)])
    return table(["store", "batches", "one store, images/s", "two joined", "share"], rows)


def stacks(bench: Bench) -> str:
    """Stacks of 16 against the same images as single rows, in batches of as many images."""
    from pipeprep.reader.torch import Loader

    rows, depth = [], 16
    for side, corpus, count, batch_size in _JOBS:
        source = bench.corpus(corpus, count)
        for encoding in ("raw", "jpeg"):
            path = bench.scratch() / "s.h5"
            pipeprep.pack(source, path, size=side, encoding=encoding, no_target=True, quiet=True)
            store = pipeprep.open(path)
            store = store.subset(slice(len(store) // depth * depth))
            studies = store.with_columns(study=np.arange(len(store)) // depth).stack("study", depth)
            for options in ({}, {"augment": True, "normalize": "imagenet"}):
                loaders = [
                    Loader(store, batch_size, True, **options),
                    Loader(studies, batch_size // depth, True, **options),
                ]
                job = f"{side} px {encoding}", "augmented and normalised" if options else "uint8"
                rows.append([*job, *_side_by_side(bench, loaders)])
    return table(["store", "batches", "images/s", "in stacks", "share"], rows)
