"""What a worker does with a batch of tasks: read, hash and render. It writes nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from pipeprep.fields import kind_of
from pipeprep.fields.source import FieldSource, FieldValues
from pipeprep.files.tree import File, Tree
from pipeprep.imaging.functions.transform import Transform
from pipeprep.imaging.functions.user_decoder import UserDecoder
from pipeprep.imaging.parts.slide import Window
from pipeprep.imaging.sample import Files, Sample
from pipeprep.imaging.source import CHANGED
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, DataError, Fault, MissingExtra
from pipeprep.model.geometry import Geometry, Size
from pipeprep.model.recipe import Recipe
from pipeprep.model.regions import BLANK, Cutout, Region, all_of, cutting, shifted
from pipeprep.packing.inputs.large_files import SampleFiles
from pipeprep.packing.inputs.scan import read_sample, source_hash
from pipeprep.packing.render.row_maker import Origins, RenderedRows, Request, RowMaker
from pipeprep.system.memory import MemoryBudget, reuse_large_blocks

T = TypeVar("T")
# Always taken in this order, so that they cannot deadlock.
_FILE_MEMORY = MemoryBudget(1_000_000_000)
PIXEL_MEMORY = MemoryBudget(1_500_000_000)


def _never() -> bool:
    return False


@dataclass(frozen=True)
class Work:
    """What all tasks of a job share."""

    trees: Sequence[Tree]  # that of the images, and then one for each of `kinds`
    kinds: Sequence[FieldSource] = ()
    requests: Sequence[Request] = ()
    transform: Transform | None = None
    decoder: UserDecoder | None = None
    any_kind: bool = False  # as in `Listing`
    lenient: bool = False
    skips_bad: bool = False
    is_long: bool = False  # enough so to repay starting child processes
    is_cancelled: Callable[[], bool] = _never
    # With this no rows are made. It fills in a task's hashes, and returns the rows of its file.
    survey: "Callable[[Work, Task, Array], bytes] | None" = None

    @property
    def first_step(self) -> Recipe:
        """As far as the requests agree: they differ only in size and encoding."""
        return self.requests[0].steps[0]


class TaskRow(NamedTuple):
    number: int  # among the planned rows
    outputs: Sequence[int]  # those that want it
    cutout: Cutout | None = None  # if its file has several rows


class SharedSlide(Protocol):
    """A file that several tasks each read a window of."""

    hashes: list[int]

    def render(self, work: Work, task: "Task", makers: Sequence[RowMaker]) -> None: ...


class Task(NamedTuple):
    files: Sequence[Sequence[File | None]]  # for each tree, with None for a missing one
    size: int
    rows: Sequence[TaskRow]  # If no output wants any, the files are only hashed.
    slide: SharedSlide | None = None
    surveyed_size: Size | None = None  # of the image that its rows' regions were planned for

    @property
    def name(self) -> str:
        return next((file.name for file in self.files[0] if file), "an image")


class Results(NamedTuple):
    """What came of a batch of tasks, with one `RenderedRows` for each output."""

    rows: Array
    hashes: Array  # 0 for a source that cannot be read
    made: list[RenderedRows]
    surveyed: Sequence[bytes] = ()  # what `Work.survey` returned for each task


class FieldArea(NamedTuple):
    decoded: FieldValues
    area: Region  # of the original, that they cover


def run_batch(work: Work, tasks: Sequence[Task]) -> Results:
    reuse_large_blocks()
    makers = [RowMaker(request, work.transform) for request in work.requests]
    hashes, surveyed = np.zeros((len(tasks), len(work.trees)), np.uint64), []
    for number, task in enumerate(tasks):
        if work.is_cancelled():
            break
        try:
            if work.survey:
                surveyed.append(work.survey(work, task, hashes[number]))
                continue
            with _FILE_MEMORY.reserve(task.size):
                if task.slide:
                    hashes[number] = task.slide.hashes
                    task.slide.render(work, task, makers)
                elif makers:
                    files = files_of(work, task, read_sample)
                    hashes[number] = file_hashes = list(map(source_hash, files))
                    add_rows(work, task, makers, files[0], files[1:], file_hashes)
                else:
                    hashes[number] = [one.hash() for one in files_of(work, task, SampleFiles)]
        except BadImage as error:
            for row in task.rows:
                for output in row.outputs:
                    makers[output].faults[row.number] = str(error)
        except MemoryError:
            raise DataError(f"out of memory on {task.name}", advice="Try fewer --jobs.") from None
    rows = np.array([row.number for task in tasks for row in task.rows])
    hashes = hashes.repeat([len(task.rows) for task in tasks], axis=0)
    return Results(rows, hashes, [one.made() for one in makers], surveyed)


def files_of(work: Work, task: Task, read: Callable[..., T]) -> list[T]:
    """For each tree, what `read_sample` or its like gives."""
    channels = work.first_step.channels if work.requests else ()
    found = [read(work.trees[0], task.files[0], channels, work.any_kind)]
    for number, kind in enumerate(work.kinds, 1):
        files = task.files[number]
        found.append(read(work.trees[number], files, (kind.name,) * len(files), False))
    return found


def add_rows(
    work: Work,
    task: Task,
    makers: Sequence[RowMaker],
    images: Files,
    others: Sequence[list[bytes] | FieldArea],
    hashes: list[int],
) -> None:
    """The image is decoded once for all its rows, and for all the sizes that its scale serves.

    `others` has each other field's files, which show what `images` do, or its decoded values.
    """
    sample = Sample(images, work.first_step, work.lenient, work.decoder, work.is_long)
    outputs = sorted({k for row in task.rows for k in row.outputs})
    request, first = work.requests[outputs[0]], images[0]
    needed = max(sample.source.working_bytes(work.requests[k].steps[0]) for k in outputs)
    whole = sample.source.geometry(request.steps[0])
    if isinstance(first, Window):
        area, size, image_file = first.region, first.slide.size, b""
    else:
        area, size, image_file = all_of(whole.source_size), whole.source_size, first
    for kind, field, files in zip(work.kinds, request.other_fields, others, strict=True):
        if isinstance(files, list):
            needed += kind.working_bytes(field, files, whole.source_size)
    with PIXEL_MEMORY.reserve(needed):
        decoded = [
            FieldArea(decode_field(work, task, number, other, whole, image_file), area)
            if isinstance(other, list)
            else other
            for number, other in enumerate(others, 1)
        ]
        if task.surveyed_size not in (None, size):
            raise BadImage(CHANGED)
        origins = Origins(hashes, [0, *(one.decoded.conversions for one in decoded)], size)
        for output in outputs:
            rows = [row for row in task.rows if output in row.outputs]
            try:
                _add_to_output(work, makers[output], rows, sample, area, decoded, origins)
            except (BadImage, MissingExtra) as error:
                if isinstance(error, MissingExtra) and not work.skips_bad:  # Once is enough.
                    raise DataError("an extra is missing", [Fault(task.name, str(error))]) from None
                # A file's rows stand or fall together.
                makers[output].faults |= {row.number: str(error) for row in rows}
        del sample, decoded  # Their decoded pixels must go before the reservation does.


def decode_field(
    work: Work, task: Task, tree: int, files: list[bytes], image: Geometry, image_file: bytes = b""
) -> FieldValues:
    """The field whose `files` are from that tree. A fault names the file that it is in."""
    kind, outputs = work.kinds[tree - 1], (k for row in task.rows for k in row.outputs)
    field = work.requests[next(outputs, 0)].other_fields[tree - 1]
    try:
        if work.first_step.decode and image_file:
            kind.check_decoded(task.name, image_file, image.source_size)
        return kind.decode(field, files, image)
    except BadImage as error:
        paths = (work.trees[tree].path_of(file.name) for file in task.files[tree] if file)
        raise BadImage(f"{kind.name} {', '.join(paths)}: {error}") from None


def _add_to_output(
    work: Work,
    maker: RowMaker,
    rows: list[TaskRow],
    sample: Sample,
    area: Region,
    others: list[FieldArea],
    origins: Origins,
) -> None:
    """`sample` shows that `area` of the original."""
    steps, fields = maker.request.steps, maker.other_fields
    uncut = [
        kind.for_output(field, other.decoded.values)
        for kind, field, other in zip(work.kinds, fields, others, strict=True)
    ]
    for row in rows:
        cutout, values = None, uncut
        if steps[0].takes_parts:
            region, least = row.cutout or sample.content(steps[0])
            cutout, origins = Cutout(shifted(region, area), least), origins._replace(region=region)
            if steps[0].skips_blanks and sample.source.is_blank(steps[0], cutout):
                maker.faults[row.number] = BLANK  # It is taken out of the plan later.
                continue
            values = [
                kind_of(field).fitted(field, whole, cutting(other.area, region))
                for field, whole, other in zip(fields, uncut, others, strict=True)
            ]
        render = partial(sample.render, steps, as_files=maker.as_files, cutout=cutout)
        following = (values, sample.source.geometry(steps[0], cutout)) if values else None
        maker.add(row.number, render, following, origins)
