"""`bench`: how fast a store or a folder can feed a model here, and what holds it back."""

import io
import math
import os
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from pipeprep.config.settings import BenchSettings
from pipeprep.files import urls
from pipeprep.files.listing import Listing, read_image
from pipeprep.files.locations import open_tree
from pipeprep.files.scan import list_images
from pipeprep.files.tree import File
from pipeprep.imaging import codecs
from pipeprep.imaging.sample import Sample
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, DataError
from pipeprep.model.recipe import Recipe
from pipeprep.model.report import Report, entry
from pipeprep.model.wording import byte_size, counted, duration, printable
from pipeprep.reader.batches.feed import Feed, Pass
from pipeprep.reader.batches.prefetch import prefetched
from pipeprep.reader.changes.draws import Batch
from pipeprep.reader.pixels.fetching import Fetcher
from pipeprep.reader.views.store import Store, open
from pipeprep.store.opening import is_store_name
from pipeprep.system.executor import core_count
from pipeprep.system.memory import physical_memory
from pipeprep.system.progress import Progress
from pipeprep.system.read_ahead import change_all, read_ahead

_SAMPLE_BYTES = 256_000_000
_MODEL_SIZE = 224
_SECONDS = 1.0  # for each measurement
CAN_EVICT = hasattr(os, "posix_fadvise")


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
    masks: bool = False  # whether each image was read with its mask

    def __str__(self) -> str:
        cold = "" if CAN_EVICT else " (this system's cache cannot be emptied, so at best)"
        when = "first epoch only, as the data fits in RAM" if self.fits_in_memory else "every epoch"
        images = counted(self.images, "image") + (" with masks" if self.masks else "")
        return "\n".join(
            [
                f"{self.path}: {images}, {counted(self.threads, 'thread')}",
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
    label = urls.redacted(location)
    if is_store_name(Path(label)):
        return _bench_store(open(location), label, threads, settings.batch_size)
    with Progress(settings.quiet).bar("scanning") as advance:
        listing = list_images(open_tree(location, settings.text_encoding), advance)
    return _bench_folder(listing, threads)


def _bench_store(store: Store, label: str, threads: int, batch_size: int) -> BenchReport:
    fields = [store.field(name).pixels for name in store.fields]
    row_bytes, size = sum(field.row_bytes for field in fields), store.stored.size
    decodes = any(field.decodes for field in fields)
    shuffled = np.random.default_rng(0).permutation(len(store))
    sample = store.subset(shuffled[: max(batch_size, _SAMPLE_BYTES // row_bytes)])
    disk, in_order = _from_disk(store, shuffled), _from_disk(store, np.arange(len(store)))
    cached = _from_memory(sample, batch_size, threads)
    fits, speed, limit = fits_in_memory(size), cached, "decode" if decodes else "memory"
    if not fits and disk < cached:
        speed, limit = disk, "disk"
        if in_order > 2 * disk:
            advice = f'Give the reader shuffle="blocks": about {in_order:,.0f} images/s.'
        elif store.recipe.encoding == "raw":
            advice = (
                "Pack it with --encoding jpeg, several times smaller, or move it to a faster disk."
            )
        else:
            advice = "Move it to a faster disk, or pack it at a smaller --size."
    elif decodes:
        raw_size = len(store) * row_bytes
        raw_rate = _from_memory(sample.load(), batch_size, threads)
        change = 'Give the reader cache="ram"'
        if not fits_in_memory(raw_size):
            # The other fields of a TFRecord store are always compressed.
            change = f"Pack it {'as .h5 ' if len(fields) > 1 else ''}with --encoding raw"
            raw_rate = min(raw_rate, in_order * size / raw_size)
        advice = f"{change} ({byte_size(raw_size)}): about {raw_rate:,.0f} images/s."
        if raw_rate < 1.2 * cached:
            advice = (
                "Pack it at a smaller --size, or use more cores; raw rows would be no faster here."
            )
    else:
        advice = "None needed: batches are copied straight from memory."
    count, masks = len(store), store.masks is not None
    return BenchReport(
        label, count, threads, speed, count / speed, limit, disk, cached, fits, advice, masks
    )


def _from_disk(store: Store, order: Array) -> float:
    """Rows a second in this order, with every field read ahead as a reader does it."""
    fields = [store.field(name).pixels for name in store.fields]
    evict(store.stored.parts)
    row_bytes = sum(field.payload_bytes for field in fields)
    return rate_in(Fetcher(fields).bytes_arriving(order)) / row_bytes


def _from_memory(view: Store, batch_size: int, threads: int) -> float:
    """Rows a second as shuffled batches, every field included, from the page cache."""
    # Rows of their own shapes cannot be stacked, so they are timed as `store[rows]` gives them.
    if view.pixels.field.size is None:
        order = np.random.default_rng(0).permutation(len(view))
        batches = np.array_split(order, math.ceil(len(view) / batch_size))
        fields = [view.field(name) for name in view.fields]

        def read_rows(rows: Array) -> int:
            return min(len(field[rows]) for field in fields)

        return repeated_rate(lambda: sum(prefetched(read_rows, batches, threads)))
    keys = None if len(view.fields) > 1 else ["image"]
    feed = Feed(view, batch_size, True, 0, False, None, threads=threads, keys=keys)

    def read_batch(batch: Batch) -> int:
        return len(feed.images(batch, feed.other_fields(batch)))

    return repeated_rate(lambda: sum(Pass.of_epoch(feed, 0).stream(read_batch)))


def _bench_folder(listing: Listing, threads: int) -> BenchReport:
    tree, count = listing.tree, len(listing.names)
    order = np.random.default_rng(0).permutation(count)
    order = order[: np.searchsorted(np.cumsum(np.asarray(listing.sizes)[order]), _SAMPLE_BYTES) + 1]
    files = list(filter(None, map(listing.file, order[:5000].tolist())))
    contents: dict[File, bytes] = {}

    def read(file: File) -> int:
        with suppress(BadImage):
            contents[file] = read_image(tree, file)
        return 1

    evict(map(Path, filter(None, map(tree.path_on_disk, files))))
    disk = rate_in(prefetched(read, files[::2], threads))
    # A network disk makes every epoch wait, since it is asked to open even a cached file.
    again = threads * rate_in(prefetched(read, list(contents) or files, 0))
    disk_for_pack = rate_in(read_ahead(read, files[1::2] or files, lambda file: file.size))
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

    packing = rate_in(prefetched(as_pack_does, list(contents.values()), threads))
    if not images:
        raise DataError(f"there are no readable images in {tree.label}")
    decoding = rate_in(prefetched(as_imagefolder_does, images, threads))
    cached, work = 1 / (1 / decoding + 1 / again), "decode" if decoding < again else "disk"
    stored = count * codecs.typical_bytes(recipe, (_MODEL_SIZE, _MODEL_SIZE, 3))
    command = f"pipeprep pack {printable(tree.label)} train.h5 --size {_MODEL_SIZE}"
    result = f"a store of {byte_size(stored)}, which needs no decoding"
    if not fits_in_memory(stored):
        command, result = f"{command} --encoding jpeg", "a store of small JPEGs"
    seconds = count / min(disk_for_pack, packing)
    advice = f"Decode once: `{command}` takes about {duration(seconds)} and makes {result}."
    fits = fits_in_memory(sum(listing.sizes))
    speed, limit = (cached, work) if fits or cached <= disk else (disk, "disk")
    return BenchReport(
        tree.label, count, threads, speed, count / speed, limit, disk, cached, fits, advice
    )


def fits_in_memory(size: int) -> bool:
    """Whether the page cache can keep this much beside a training process."""
    return size < 0.6 * physical_memory()


def evict(paths: Iterable[Path]) -> None:
    """Drop these files from the page cache, where the system allows it."""

    def evict_one(path: Path) -> None:
        with suppress(OSError), path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    if CAN_EVICT:
        change_all(evict_one, paths)


def rate_in(counts: Generator[int, None, None]) -> float:
    """What the counts add up to in a second, over as many as the time allows."""
    started, done = time.perf_counter(), 0
    with closing(counts):
        for count in counts:
            done += count
            if time.perf_counter() - started > _SECONDS:
                break
        return done / (time.perf_counter() - started)


def repeated_rate(epoch: Callable[[], int]) -> float:
    """Images a second over several epochs; `epoch` returns how many it read."""
    epoch()  # Fills the page cache, and checks each row's checksum once.
    started, done = time.perf_counter(), 0
    while time.perf_counter() - started < _SECONDS / 2:
        done += epoch()
    return done / (time.perf_counter() - started)
