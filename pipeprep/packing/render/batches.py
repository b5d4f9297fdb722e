"""Cutting rows into batches of tasks for `worker.run_batch`, and reading their files ahead."""

from collections.abc import Generator
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import chain, islice

import numpy as np

from pipeprep.files.tree import File, Tree
from pipeprep.model import limits
from pipeprep.model.arrays import Array, split_by
from pipeprep.model.errors import PipeprepError
from pipeprep.packing.inputs.scan import Scan
from pipeprep.packing.render.worker import Task
from pipeprep.system.read_ahead import SAMPLE, in_parallel, would_wait
from pipeprep.tables.catalog import Catalog

# A batch is about this many bytes read and written: some 30 ms of work, and little memory.
BATCH_BYTES = 5_000_000
BATCH_ROWS = 256
# A larger file is left to its worker, which reads it within a budget of memory.
_LARGEST_READ_AHEAD = 32_000_000

_RowFiles = list[File | None]


def task_batches(
    sources: Scan,
    rows: Array,
    needs: Array,
    row_bytes: int,
    most_rows: int,
    for_other_machines: bool = False,
) -> Generator[list[Task], None, None]:
    """`needs` says which outputs want each planned row, and `row_bytes` what they get of it.

    Files come with their content where a worker would have to wait for it.
    """
    costs = np.maximum(sources.sizes[rows] + row_bytes, BATCH_BYTES / most_rows)
    batches = split_by(rows, np.cumsum(costs) // BATCH_BYTES)
    with ExitStack() as stack:
        streams = [
            stack.enter_context(closing(_files_of(catalog, rows, batches, for_other_machines)))
            for catalog in sources.catalogs
        ]
        for batch in batches:
            files = zip(*(islice(stream, len(batch)) for stream in streams), strict=True)
            wanted = needs[batch].tolist()
            outputs = [[k for k, is_wanted in enumerate(row) if is_wanted] for row in wanted]
            yield list(map(Task, batch.tolist(), files, sources.sizes[batch].tolist(), outputs))


def _files_of(
    catalog: Catalog, rows: Array, batches: list[Array], for_other_machines: bool
) -> Generator[_RowFiles, None, None]:
    tree, files = catalog.listing.tree, chain.from_iterable(map(catalog.files_of_rows, batches))
    if tree.sequential:  # Workers would take turns out of order, and its stream cannot go back.
        yield from map(partial(_with_contents, tree, limits.IMAGE_FILE_BYTES), files)
    elif not for_other_machines and (tree.remote or _is_slow(catalog, rows)):
        read = partial(_with_contents, tree, _LARGEST_READ_AHEAD)
        yield from in_parallel(read, files, _size_of, tree.most_requests)
    else:
        yield from files


def _is_slow(catalog: Catalog, rows: Array) -> bool:
    def first_byte(file: File) -> None:
        with suppress(OSError):  # It is reported when its row is made.
            catalog.listing.tree.read(file, 1)

    sample = catalog.files_of_rows(rows[:: 1 + len(rows) // SAMPLE])
    return would_wait(first_byte, filter(None, chain.from_iterable(sample)))


def _size_of(files: _RowFiles) -> int:
    return sum(file.size for file in files if file and file.size <= _LARGEST_READ_AHEAD)


def _with_contents(tree: Tree, largest: int, files: _RowFiles) -> _RowFiles:
    def with_content(file: File) -> File:
        try:
            return file._replace(content=tree.read(file))
        except (OSError, PipeprepError) as error:  # Its worker raises it, after the rows before.
            return file._replace(content=error)

    return [with_content(file) if file and file.size <= largest else file for file in files]
