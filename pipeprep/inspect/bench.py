"""`bench`: how fast a store or a folder can feed a model here, and what holds it back."""

import io
import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from pipeprep.config.settings import BenchSettings
from pipeprep.files import urls
from pipeprep.files.folder import Folder
from pipeprep.files.listing import Listing, read_image
from pipeprep.files.locations import open_tree
from pipeprep.files.scan import list_images
from pipeprep.imaging import codecs
from pipeprep.imaging.sample import Sample
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, DataError
from pipeprep.model.recipe import Recipe
from pipeprep.model.report import Report, entry
from pipeprep.model.wording import byte_size, counted, duration
from pipeprep.reader.feed import Feed
from pipeprep.reader.prefetch import prefetched
from pipeprep.reader.store import Store, open
from pipeprep.store.opening import is_store_name
from pipeprep.system.executor import core_count
from pipeprep.system.memory import physical_memory
from pipeprep.system.progress import Progress

_SECONDS = 1.0  # for each measurement
_SAMPLE_BYTES = 256_000_000
_MODEL_SIZE = 224
_CAN_EVICT = hasattr(os, "posix_fadvise")


@dataclass(frozen=True)
class BenchReport(Report):
    path: str
    images: int
    threads: int
    images_per_second: float
    epoch_seconds: float
    limit: str  # disk, decode or memory
    disk_images_per_second: float  # in random order, from a cold cache
    cached_images_per_second: float  # from the page cache, decoding included
    fits_in_memory: bool
    advice: str

    def __str__(self) -> str:
        cold = "" if _CAN_EVICT else " (this system's cache cannot be emptied, so at best)"
        when = "first epoch only, as the data fits in RAM" if self.fits_in_memory else "every epoch"
        return "\n".join(
            [
                f"{self.path}: {counted(self.images, 'image')}, {counted(self.threads, 'thread')}",
                entry("speed", f"{self.images_per_second:,.0f} images/s"),
                entry("epoch", f"{duration(self.epoch_seconds)} of input; any more is the model"),
                entry("from disk", f"{self.disk_images_per_second:,.0f} images/s{cold}; {when}"),
                entry(
                    "from RAM", f"{self.cached_images_per_second:,.0f} images/s, decoding included"
                ),
                entry("limit", self.limit),
                entry("advice", self.advice),
            ]
        )


def bench(settings: BenchSettings) -> BenchReport:
    """Time shuffled reading of a store, or of a folder as an ImageFolder loader would read it."""
    location, threads = settings.store, core_count(settings.jobs)
    if is_store_name(Path(urls.redacted(location))):
        return _bench_store(
            open(location),
            urls.redacted(location),
            threads,
            settings.batch_size,
        )
    with Progress(settings.quiet).bar("scanning") as advance:
        listing = list_images(open_tree(location, settings.text_encoding), advance)
    return _bench_folder(listing, threads)


def _bench_store(store: Store, label: str, threads: int, batch_size: int) -> BenchReport:
    rows = store.stored.contents.rows
    shuffled = np.random.default_rng(0).permutation(len(store))
    sample = shuffled[: max(batch_size, _SAMPLE_BYTES // store.pixels.row_bytes)]

    def read_rows(chosen: Array) -> int:
        for row in rows[chosen]:
            with store.stored.parts[row["part"]].open("rb", buffering=0) as file:
                file.seek(int(row["offset"]))
                file.read(int(row["length"]))
        return len(chosen)

    def cold(order: Array) -> float:
        _evict(store.stored.parts)
        return _rate(read_rows, np.array_split(order, -(-len(order) // 8)), threads)

    def warm(view: Store) -> float:
        # Rows of their own shapes cannot be stacked, so they are timed as `store[rows]` gives them.
        if view.pixels.field.size is None:
            order = np.random.default_rng(0).permutation(len(view))
            batches = np.array_split(order, -(-len(view) // batch_size))
            return _repeated(lambda: sum(map(len, prefetched(view.__getitem__, batches, threads))))
        feed = Feed(view, batch_size, True, 0, False, None, threads=threads)
        return _repeated(lambda: sum(map(len, feed.stream(feed.images, 0))))

    disk, in_order = cold(shuffled), cold(np.arange(len(store)))
    cached, size = warm(store.subset(sample)), store.stored.size
    raw, decoded = store.recipe.encoding == "raw", len(store) * store.pixels.row_bytes
    if not _fits(size) and disk < cached:
        if in_order > 2 * disk:
            advice = f'Give the reader shuffle="blocks": about {in_order:,.0f} images/s.'
        elif raw:
            advice = (
                "Pack it with --encoding jpeg, several times smaller, or move it to a faster disk."
            )
        else:
            advice = "Move it to a faster disk, or pack it at a smaller --size."
    elif raw:
        advice = "None needed: batches are copied straight from memory."
    else:
        change = 'Give the reader cache="ram"' if _fits(decoded) else "Pack it with --encoding raw"
        rate = warm(store.subset(sample).load())
        rate = rate if _fits(decoded) else min(rate, in_order * size / decoded)
        advice = f"{change} ({byte_size(decoded)}): about {rate:,.0f} images/s."
        if rate < 1.2 * cached:
            advice = (
                "Pack it at a smaller --size, or use more cores; raw rows would be no faster here."
            )
    return _report(
        label, len(store), threads, size, (disk, cached), "memory" if raw else "decode", advice
    )


def _bench_folder(listing: Listing, threads: int) -> BenchReport:
    tree, count = listing.tree, len(listing.names)
    order = np.random.default_rng(0).permutation(count)
    order = order[: np.searchsorted(np.cumsum(np.asarray(listing.sizes)[order]), _SAMPLE_BYTES) + 1]
    files = list(filter(None, map(listing.file, order[:5000].tolist())))
    contents: list[bytes] = []

    def read(file: Any) -> int:
        with suppress(BadImage):
            contents.append(read_image(tree, file))
        return 1

    if isinstance(tree, Folder):
        _evict(Path(tree.root, file.name) for file in files if not file.place)
    disk = _rate(read, files, threads)
    recipe, images = Recipe(size=(_MODEL_SIZE, _MODEL_SIZE)), []

    def as_pack_does(data: bytes) -> int:
        with suppress(BadImage):
            Sample([data], recipe).render((recipe,), None)
            images.append(data)
        return 1

    def as_imagefolder_does(data: bytes) -> int:
        with suppress(OSError, Image.DecompressionBombError):
            image = Image.open(io.BytesIO(data)).convert("RGB")
            ImageOps.fit(image, (_MODEL_SIZE, _MODEL_SIZE), Image.Resampling.BILINEAR)
        return 1

    packing = _rate(as_pack_does, contents, threads)
    if not images:
        raise DataError(f"there are no readable images in {tree.label}")
    cached = _rate(as_imagefolder_does, images, threads)
    stored = count * codecs.typical_bytes(recipe, (_MODEL_SIZE, _MODEL_SIZE, 3))
    command = f"pipeprep pack {tree.label} train.h5 --size {_MODEL_SIZE}"
    size = f"of {byte_size(stored)}, which needs no decoding" if _fits(stored) else "of small JPEGs"
    advice = (
        f"Decode once: `{command}{'' if _fits(stored) else ' --encoding jpeg'}` takes about "
        f"{duration(count / min(disk, packing))} and makes a store {size}."
    )
    return _report(tree.label, count, threads, sum(listing.sizes), (disk, cached), "decode", advice)


def _report(
    label: str,
    count: int,
    threads: int,
    size: int,
    rates: tuple[float, float],
    work: str,
    advice: str,
) -> BenchReport:
    disk, cached = rates
    speed, limit = (disk, "disk") if not _fits(size) and disk < cached else (cached, work)
    return BenchReport(
        label, count, threads, speed, count / speed, limit, disk, cached, _fits(size), advice
    )


def _fits(size: int) -> bool:
    """Whether the page cache can keep this much beside a training process."""
    return size < 0.6 * physical_memory()


def _evict(paths: Iterable[Path]) -> None:
    for path in paths if _CAN_EVICT else ():
        with suppress(OSError), path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _rate(action: Callable[[Any], int], items: Sequence[Any], threads: int) -> float:
    """Images a second, over as many items as the time allows; `action` returns how many it did."""
    started, done = time.perf_counter(), 0
    with closing(prefetched(action, items, threads)) as counts:
        for count in counts:
            done += count
            if time.perf_counter() - started > _SECONDS:
                break
        return done / (time.perf_counter() - started)


def _repeated(epoch: Callable[[], int]) -> float:
    epoch()  # Fills the page cache, and checks each row's checksum once.
    started, done = time.perf_counter(), 0
    while time.perf_counter() - started < _SECONDS / 2:
        done += epoch()
    return done / (time.perf_counter() - started)
