"""A source store's rows, given as a donor's are, or decoded and fitted again."""

from collections.abc import Generator, Sequence
from contextlib import closing
from itertools import islice
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from pipeprep.fields.mask.moving import MovingMask
from pipeprep.imaging import codecs
from pipeprep.imaging.sample import continued
from pipeprep.imaging.signature import SignatureCollector
from pipeprep.model import conversions
from pipeprep.model.arrays import Array, locate
from pipeprep.model.errors import BadImage
from pipeprep.model.geometry import Size, geometry_for
from pipeprep.model.schema import PLACE
from pipeprep.packing.job import Job
from pipeprep.packing.plan.reuse import Donor
from pipeprep.packing.render.worker import PIXEL_MEMORY, Made, Request, Results
from pipeprep.store.as_source import StoreRows
from pipeprep.store.payloads import damaged_payloads, read_rows, runs_of
from pipeprep.system.executor import Threads, core_count, map_in_order

_DAMAGED = "is damaged in the source store"
_MOST_BYTES_WAITING = 500_000_000


class _Task(NamedTuple):
    rows: Array
    payloads: list[list[bytes] | None]  # of each row in the source; None if it is damaged
    size: int  # of their values, in bytes


def with_source(donors: list[Donor], source: StoreRows, places: Array, ids: Array) -> list[Donor]:
    """The donors, and the source among them. `places` are the planned rows' in the source.

    A row that another donor has already is not read. Drafts stay last, so a copy can resume.
    """
    index, parts = source.contents.index[places], source.stored.parts.__getitem__
    offered = np.ones(len(index), bool)
    for donor in donors:
        found = locate(ids, donor.ids)
        same = (donor.index["checksum"][found] == index["checksum"]).all(axis=1)
        same &= (donor.index["source"][found] == index["source"]).all(axis=1)
        offered &= ~((found >= 0) & same & donor.intact[found])
    offered[offered] = ~damaged_payloads(parts, index[offered]).any(axis=1)
    first_draft = sum(not donor.draft for donor in donors)
    return [*donors[:first_draft], Donor(ids, index, offered, parts), *donors[first_draft:]]


def refitted_batches(
    job: Job, source: StoreRows, places: Array, requests: Sequence[Request], needs: Array
) -> Generator[Results, None, None]:
    """`needs` says which outputs want each planned row."""
    rows = np.flatnonzero(needs.any(axis=1))
    if not len(rows):
        return
    entries = source.contents.rows[places[rows]]
    pixels = entries["height"].astype(np.int64) * entries["width"]
    for request in requests:
        height, width = request.schema[0].size or (0, 0)
        pixels = pixels + height * width
    sizes = pixels * sum(field.pixel_bytes for field in source.contents.schema)
    count = core_count(job.settings.jobs)

    stored = read_rows(source.stored.parts.__getitem__, source.contents.index[places[rows]])
    tasks = (
        _Task(rows[run], list(islice(stored, len(run))), int(sizes[run].sum()))
        for run in runs_of(sizes)
    )
    ahead = 2 * count + 2

    def work(task: _Task) -> Results:
        # The payloads, their values, and what is made of them.
        with PIXEL_MEMORY.reserve(3 * task.size):
            return _batch(job, source, places, requests, needs, task)

    def weight_of(task: _Task) -> int:
        return 1 + task.size * ahead // _MOST_BYTES_WAITING

    with (
        job.progress.bar("resizing", len(rows)) as advance,
        closing(stored),
        closing(map_in_order(work, tasks, Threads(count), ahead, weight_of)) as done,
    ):
        for batch in done:
            yield batch
            advance(len(batch.rows))


def _batch(
    job: Job,
    source: StoreRows,
    places: Array,
    requests: Sequence[Request],
    needs: Array,
    task: _Task,
) -> Results:
    rows, stored, _ = task
    index = source.contents.index[places[rows]]
    made = []
    for number, request in enumerate(requests):
        signatures = SignatureCollector() if request.signatures else None
        entries, kept, payloads, faults = index.copy(), [], [], {}
        for position in np.flatnonzero(needs[rows, number]).tolist():
            try:
                own = stored[position]
                payloads += _row(job, source, request, own, entries[position], signatures)
                kept.append(position)
            except BadImage as error:
                faults[int(rows[position])] = str(error)
        for name in PLACE:
            entries[name] = 0
        collected = signatures.result() if signatures else None
        made.append(Made(rows[kept], entries[kept], payloads, collected, faults))
    return Results(rows, index["source"][:, :1], made)


def _row(
    job: Job,
    source: StoreRows,
    request: Request,
    intact: list[bytes] | None,
    entries: Array,
    signatures: SignatureCollector | None,
) -> list[bytes]:
    """The row's new payloads. Its index entries are brought up to date."""
    if not request.steps or intact is None:
        raise BadImage(_DAMAGED)
    size = entries[["height", "width"]][0].tolist()
    try:
        mask = _mask(job, source, request, intact[1], size) if intact[1:] else None
        steps = (source.contents.recipe, *request.steps)
        image = continued(intact[0], size, steps, mask.transform if mask else job.transform)
        made = list(image.payloads)
        if mask:
            made.append(codecs.encode(mask.finished(), request.schema[1].encoding, 100, True))
    except (ValueError, OSError):
        raise BadImage(_DAMAGED) from None
    entries["height"], entries["width"] = image.shape[:2]
    entries["length"] = list(map(len, made))
    entries["checksum"] = list(map(xxh3_64_intdigest, made))
    entries["conversions"][0] = (
        int(entries["conversions"][0]) | image.conversions
    ) & ~conversions.COPIED
    if signatures:
        signatures.add(image.pixels())
    return made


def _mask(job: Job, source: StoreRows, request: Request, payload: bytes, size: Size) -> MovingMask:
    """A mask is the only other field that can be made again."""
    before, steps = source.contents.schema[1], request.steps
    values = np.empty((*size, before.depth), before.dtype)
    codecs.decode_into(values, payload, before.encoding)
    first = geometry_for(size, 1, steps[0].size, steps[0].fit)
    return MovingMask(values, request.schema[1], first, steps, job.transform)
