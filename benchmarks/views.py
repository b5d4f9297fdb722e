"""A concatenation against one store that holds the same images."""

import statistics
import time

import pipeprep
from benchmarks.corpora import write_labels
from benchmarks.harness import Bench, table

# The side, the corpus, how many of its images, and the batch size.
_JOBS = (32, "tiny", 50_000, 256), (256, "derm", 2_000, 64)
_LEAST_SECONDS = 0.4


def _rate(loader: object) -> float:
    started, count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - started) < _LEAST_SECONDS:
        count += sum(len(images) for images, _ in loader)
    return count / seconds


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
                # They take turns, so that drift falls on both alike. The first turn warms them.
                turns = [list(map(_rate, loaders)) for _ in range(1 + 3 * bench.repeats)][1:]
                rates = [f"{statistics.median(own):,.0f}" for own in zip(*turns, strict=True)]
                share = statistics.median(joined / single for single, joined in turns)
                job = f"{side} px {encoding}", "normalised" if normalize else "uint8"
                rows.append([*job, *rates, f"{share:.0%}"])
    return table(["store", "batches", "one store, images/s", "two joined", "share"], rows)
