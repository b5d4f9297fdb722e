"""Cutting rows into batches of tasks for `worker.run_batch`."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from pipeprep.build.sources import Sources, read_sample
from pipeprep.build.worker import Task
from pipeprep.files.listing import Listing
from pipeprep.model.arrays import Array, split_by
from pipeprep.model.errors import BadImage

# A batch is about this many bytes read and written: some 30 ms of work, and little memory.
BATCH_BYTES = 5_000_000
BATCH_ROWS = 256


def task_batches(
    sources: Sources, rows: Array, needs: Array, row_bytes: int, most_rows: int
) -> Iterator[list[Task]]:
    """`needs` says which outputs want each planned row, and `row_bytes` what they get of it."""
    costs = np.maximum(sources.sizes[rows] + row_bytes, BATCH_BYTES / most_rows)
    batch_of = np.cumsum(costs) // BATCH_BYTES
    listing = sources.images.listing
    for batch in split_by(rows, batch_of):
        files = zip(*(catalog.files_of_rows(batch) for catalog in sources.catalogs), strict=True)
        outputs = [[k for k, wanted in enumerate(row) if wanted] for row in needs[batch].tolist()]
        tasks = list(map(Task, batch.tolist(), files, sources.sizes[batch].tolist(), outputs))
        if listing.tree.sequential:
            tasks = [_preloaded(listing, task) for task in tasks]
        yield tasks


def _preloaded(listing: Listing, task: Task) -> Task:
    """Workers would take turns out of order, and a compressed stream cannot go back."""
    with suppress(BadImage):
        images = read_sample(listing.tree, task.files[0], any_kind=listing.any_kind)
        return task._replace(files=[images, *task.files[1:]])
    return task
