"""A source store's rows, given as a donor's are, or decoded and fitted again."""

from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial
from itertools import compress, islice
from typing import NamedTuple

import numpy as np

from pipeprep.imaging.sample import continued
from pipeprep.model import conversions
from pipeprep.model.arrays import Array, locate
from pipeprep.model.errors import BadImage
from pipeprep.model.geometry import geometry_for
from pipeprep.packing.job import Job
from pipeprep.packing.plan.reuse import Donor
from pipeprep.packing.render.worker import PIXEL_MEMORY, Origins, Request, Results, RowMaker
from pipeprep.store.as_source import StoreRows
from pipeprep.store.contents import Contents
from pipeprep.store.payloads import damaged_payloads, read_rows, runs_of, values_of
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
    index, parts = source.contents.index[places], source.stored.part_path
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

    stored = read_rows(source.stored.part_path, source.contents.index[places[rows]])
    tasks = (
        _Task(rows[run], list(islice(stored, len(run))), int(sizes[run].sum()))
        for run in runs_of(sizes)
    )
    ahead = 2 * count + 2

    def work(task: _Task) -> Results:
        # The payloads, their values, and what is made of them.
        with PIXEL_MEMORY.reserve(3 * task.size):
            return _batch(
                source, places, [RowMaker(one, job.transform) for one in requests], needs, task
            )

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
    source: StoreRows, places: Array, makers: list[RowMaker], needs: Array, task: _Task
) -> Results:
    index = source.contents.index[places[task.rows]]
    for row, payloads, entries in zip(task.rows.tolist(), task.payloads, index, strict=True):
        for maker in compress(makers, needs[row]):
            try:
                _add(maker, row, source.contents, payloads, entries)
            except BadImage as error:
                maker.faults[row] = str(error)
    return Results(task.rows, index["source"][:, :1], [maker.made() for maker in makers])


def _add(
    maker: RowMaker, row: int, source: Contents, payloads: list[bytes] | None, entries: Array
) -> None:
    steps = maker.request.steps
    if not steps or payloads is None:
        raise BadImage(_DAMAGED)
    size, *_ = sizes = entries[["height", "width"]].tolist()
    bits = entries["conversions"].tolist()
    bits[0] &= ~conversions.COPIED
    original = entries[["source_height", "source_width"]][0].tolist()
    try:
        others = list(map(values_of, source.schema[1:], payloads[1:], sizes[1:]))
        maker.add(
            row,
            partial(continued, payloads[0], size, (source.recipe, *steps)),
            (others, geometry_for(size, 1, steps[0].size, steps[0].fit)) if others else None,
            Origins(entries["source"].tolist(), bits, original),
        )
    except (ValueError, OSError):
        raise BadImage(_DAMAGED) from None
