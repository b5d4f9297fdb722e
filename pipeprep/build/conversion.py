"""Taking a catalog's rows through the workers, in order, to one or more outputs."""

import threading
from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np

from pipeprep.build.cluster import cluster_mapper
from pipeprep.build.processes import map_on_processes
from pipeprep.build.recipes import Chain
from pipeprep.build.worker import (
    Made,
    Results,
    Task,
    Work,
    combined_hash,
    run_batch,
    source_hash,
    unfit_for,
)
from pipeprep.config.settings import BuildSettings
from pipeprep.files.listing import read_image
from pipeprep.imaging.libraries import library_versions
from pipeprep.imaging.transform import Transform
from pipeprep.model.arrays import Array, locate
from pipeprep.model.errors import BadImage, DataError, Fault
from pipeprep.model.wording import byte_size, counted, listed
from pipeprep.system.parallel import Mapper, core_count, map_on_threads
from pipeprep.system.progress import Progress
from pipeprep.tables.catalog import Catalog

# A batch is about this many bytes read and written: some 30 ms of work, and little memory.
_BATCH_BYTES = 5_000_000
_BATCH_ROWS = 256
_IN_FLIGHT_BYTES = 2_000_000_000
_SMALL_IMAGE_BYTES, _PIPED_ROW_BYTES, _ROWS_WORTH_PROCESSES = 10_000, 64_000, 20_000
_REMOTE_THREADS, _REMOTE_BATCH_ROWS = 32, 4


def _suits_processes(work: Work, costs: Array, row_bytes: int, jobs: int) -> bool:
    """Each image holds the GIL for 50 microseconds or more, however small it is.

    The more threads there are, the larger the image at which they start to queue. But processes
    take half a second to start, send every row back through a pipe, and may not be able to load a
    user's transform.
    """
    queueing = costs.mean() < jobs * _SMALL_IMAGE_BYTES and 0 < row_bytes <= _PIPED_ROW_BYTES
    return bool(queueing and len(costs) >= _ROWS_WORTH_PROCESSES and not work.transform)


class Output(Protocol):
    label: str
    chain: Chain
    row_bytes: int
    faults: dict[int, str]

    @property
    def missing(self) -> Array:
        """A mask of the rows that it still needs."""

    def add(self, made: Sequence[Made]) -> None: ...


class Conversion:
    def __init__(
        self,
        catalog: Catalog,
        settings: BuildSettings,
        progress: Progress,
        transform: Transform | None = None,
    ) -> None:
        self.catalog, self._settings, self._progress = catalog, settings, progress
        self._transform = transform
        self.tokens, self.sizes = catalog.tokens(), catalog.sizes()
        self.sources = np.zeros(len(catalog), np.uint64)  # each row's hash; 0 until it is known

    def recall(self, tokens: Array, hashes: Array) -> None:
        """Take the hashes of sources that have not changed since these were noted."""
        found = locate(self.tokens, tokens)
        known = (found >= 0) & (self.tokens != 0) & (self.sources == 0)
        self.sources[known] = hashes[found[known]]

    def hash(self, rows: Array) -> None:
        """Learn the hashes of the masked rows. One that cannot be read stays unknown."""
        order = self.catalog.reading_order()
        order = order[(rows & (self.sources == 0))[order]]
        needs = np.zeros((len(rows), 0), bool)
        for _ in self._results(Work(self.catalog.listing.tree), order, needs, 0, "checking"):
            pass

    def render(self, outputs: Sequence[Output], order: Array, as_files: bool = False) -> None:
        """Give each output the rows it lacks; a row that cannot be made goes into its faults."""
        needs = np.stack([output.missing for output in outputs], axis=1)
        work = Work(
            self.catalog.listing.tree,
            [output.chain.todo for output in outputs],
            outputs[0].chain.recipe.channels,
            self._transform,
            self._settings.lenient,
            as_files,
        )
        order = order[needs[order].any(axis=1)]
        row_bytes = sum(output.row_bytes for output in outputs)
        with closing(self._results(work, order, needs, row_bytes, "resizing")) as batches:
            for results in batches:
                for row, output, cause in results.faults:
                    outputs[output].faults[row] = cause
                for target, made in zip(outputs, results.made, strict=True):
                    if made := self._unaltered(made, target):
                        target.add(made)

    def refuse_faults(self, outputs: Sequence[Output], state: str) -> None:
        """Raise, naming every bad image, unless they are to be skipped and good ones remain."""
        causes = {row: cause for output in outputs for row, cause in output.faults.items()}
        total, good = len(self.catalog), len(self.catalog) - len(causes)
        if not causes or (good and self._settings.skip_bad):
            return
        advice = (
            f"Replace them, or add --skip-bad to leave them out. The other {good:,} "
            f"{'is' if good == 1 else 'are'} kept and will not be redone."
        )
        if not self._settings.lenient and any("JPEG data" in why for why in causes.values()):
            advice += "\n--lenient accepts damaged JPEGs that still decode."
        raise DataError(
            f"{len(causes):,} of {counted(total, 'image')} cannot be used; "
            f"{listed(output.label for output in outputs)} {state}",
            [Fault(self.catalog.name_of(row), causes[row]) for row in sorted(causes)],
            advice if good else "",
            shown=None,
        )

    def expectation(self, output: Output, size: int) -> str:
        images, source = counted(len(self.catalog), "image"), byte_size(self.sizes.sum())
        encoding = output.chain.recipe.encoding
        return f"{output.label}: {images}, {source}; expect about {byte_size(size)} as {encoding}"

    def skipped(self, output: Output) -> list[Fault]:
        return [Fault(self.catalog.id_of(row), output.faults[row]) for row in sorted(output.faults)]

    def _unaltered(self, made: list[Made], output: Output) -> list[Made]:
        """A resized folder's files have checksums, which see damage that no decoder can."""
        record = self.catalog.listing.resized
        if record is None:
            return made
        for item in made:
            names = [file.name for file in self.catalog.files_of(item.row) if file]
            if all(name in record.files for name in names):
                if item.source != combined_hash([record.files[name].checksum for name in names]):
                    output.faults[item.row] = "changed since `pipeprep resize` wrote it"
            elif item.source not in record.checksums:  # Moving one into a class folder is fine.
                output.faults[item.row] = "did not go through `pipeprep resize` as the others did"
        return [item for item in made if item.row not in output.faults]

    def _results(
        self, work: Work, order: Array, needs: Array, row_bytes: int, activity: str
    ) -> Generator[Results, None, None]:
        if not len(order):
            return
        with ExitStack() as stack:
            costs = self.sizes[order] + row_bytes
            work, mapper, most_rows = self._workers(work, order, costs, row_bytes, stack)
            advance = stack.enter_context(self._progress.bar(activity, len(order)))
            batches = self._batches(order, needs, costs, most_rows)
            for results in stack.enter_context(closing(mapper(partial(run_batch, work), batches))):
                self.sources[list(results.sources)] = list(results.sources.values())
                yield results
                advance(results.tasks)

    def _workers(
        self, work: Work, order: Array, costs: Array, row_bytes: int, stack: ExitStack
    ) -> tuple[Work, Mapper, int]:
        """(the work as they need it, their map, the most rows in a batch)."""
        if address := self._settings.scheduler:
            mapper = stack.enter_context(cluster_mapper(address, self._inspection(order)))
            return work, mapper, 4 * _REMOTE_BATCH_ROWS if work.tree.remote else _BATCH_ROWS
        jobs = self._settings.jobs
        if not (jobs or work.tree.remote or work.transform) and costs.sum() < _BATCH_BYTES:
            jobs = 1  # Importing joblib would take longer than the work.
        jobs = min(core_count(jobs), max(1, _IN_FLIGHT_BYTES // (4 * row_bytes + 1)))
        if work.tree.remote:
            mapper = partial(map_on_threads, threads=max(jobs, _REMOTE_THREADS))
            return replace(work, turn=threading.Semaphore(jobs)), mapper, _REMOTE_BATCH_ROWS
        if jobs > 1 and _suits_processes(work, costs, row_bytes, jobs):
            return work, partial(map_on_processes, processes=jobs), 4 * _BATCH_ROWS
        share = -(-len(order) // (4 * jobs))
        # One more keeps the cores busy while another waits for the GIL or the disk.
        spare = jobs > 1 and not self._settings.jobs
        return work, partial(map_on_threads, threads=jobs + spare), min(share, _BATCH_ROWS)

    def _inspection(self, order: Array) -> "partial[str | None]":
        tree = self.catalog.listing.tree
        for row in order:
            for file in filter(None, self.catalog.files_of(row)):
                with suppress(BadImage):
                    digest = source_hash([read_image(tree, file)])
                    return partial(unfit_for, library_versions(), tree, file, digest)
        return partial(unfit_for, library_versions(), tree, None, 0)

    def _batches(
        self, order: Array, needs: Array, costs: Array, most_rows: int
    ) -> Iterable[list[Task]]:
        spent = np.cumsum(np.maximum(costs, _BATCH_BYTES / most_rows)) // _BATCH_BYTES
        for rows in np.split(order, np.flatnonzero(np.diff(spent)) + 1):
            wanted = [[k for k, needed in enumerate(row) if needed] for row in needs[rows].tolist()]
            files = self.catalog.files_of_rows(rows)
            tasks = list(map(Task, rows.tolist(), files, self.sizes[rows].tolist(), wanted))
            yield (
                list(map(self._preloaded, tasks)) if self.catalog.listing.tree.sequential else tasks
            )

    def _preloaded(self, task: Task) -> Task:
        """Workers would take turns out of order, and a compressed stream cannot go back."""
        files = filter(None, self.catalog.files_of(task.row))
        with suppress(BadImage):
            return task._replace(files=[read_image(self.catalog.listing.tree, f) for f in files])
        return task
