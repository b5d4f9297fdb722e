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
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, DataError, Fault, MissingExtra
from pipeprep.model.geometry import Geometry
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
    instead: "Callable[[Work, Sequence[Task]], Results] | None" = None  # of making rows

    @property
    def first_step(self) -> Recipe:
        """As far as the requests agree: they differ only in size and encoding."""
        return self.requests[0].steps[0]


class Cut(NamedTuple):
    """One row of a task's file."""

    row: int
    outputs: Sequence[int]  # those that want it
    cutout: Cutout | None = None  # if the file has several rows


class SharedFile(Protocol):
    """A file that several tasks read parts of."""

    hashes: list[int]

    def render(self, work: Work, task: "Task", makers: Sequence[RowMaker]) -> None: ...


class Task(NamedTuple):
    files: Sequence[Sequence[File | None]]  # for each tree, with None for a missing one
    size: int
    cuts: Sequence[Cut]  # If no output wants any, the files are only hashed.
    shared: SharedFile | None = None


class Results(NamedTuple):
    """What came of a batch of tasks, with one `RenderedRows` for each output."""

    rows: Array
    hashes: Array  # 0 for a source that cannot be read
    made: list[RenderedRows]
    parts: Sequence[bytes] = ()  # what a survey found in each file


class FieldArea(NamedTuple):
    decoded: FieldValues
    area: Region  # of the original, that they cover


def run_batch(work: Work, tasks: Sequence[Task]) -> Results:
    if work.instead:
        return work.instead(work, tasks)
    reuse_large_blocks()
    makers = [RowMaker(request, work.transform) for request in work.requests]
    hashes = np.zeros((len(tasks), len(work.trees)), np.uint64)
    for number, task in enumerate(tasks):
        if work.is_cancelled():
            break
        try:
            with _FILE_MEMORY.reserve(task.size):
                if task.shared:
                    hashes[number] = task.shared.hashes
                    task.shared.render(work, task, makers)
                elif makers:
                    files = files_of(work, task, read_sample)
                    hashes[number] = own_hashes = list(map(source_hash, files))
                    add_rows(work, task, makers, files[0], files[1:], own_hashes)
                else:
                    hashes[number] = [own.hash() for own in files_of(work, task, SampleFiles)]
        except BadImage as error:
            for cut in task.cuts:
                for output in cut.outputs:
                    makers[output].faults[cut.row] = str(error)
        except MemoryError:
            name = _name_of(task)
            raise DataError(f"out of memory on {name}", advice="Try fewer --jobs.") from None
    rows = np.array([cut.row for task in tasks for cut in task.cuts])
    hashes = hashes.repeat([len(task.cuts) for task in tasks], axis=0)
    return Results(rows, hashes, [one.made() for one in makers])


def _name_of(task: Task) -> str:
    return next((file.name for file in task.files[0] if file), "an image")


def files_of(work: Work, task: Task, read: Callable[..., T]) -> list[T]:
    """For each tree, what `read_sample` or its like gives."""
    channels = work.first_step.channels if work.requests else ()
    files = [read(work.trees[0], task.files[0], channels, work.any_kind)]
    for number, kind in enumerate(work.kinds, 1):
        own = task.files[number]
        files.append(read(work.trees[number], own, (kind.name,) * len(own), False))
    return files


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
    wanted = sorted({k for cut in task.cuts for k in cut.outputs})
    request, first = work.requests[wanted[0]], images[0]
    needed = max(sample.working_bytes(work.requests[k].steps[0]) for k in wanted)
    whole = sample.geometry(request.steps[0])
    if isinstance(first, Window):
        area, size, its_file = first.region, first.slide.size, b""
    else:
        area, size, its_file = all_of(whole.source_size), whole.source_size, first
    for number, (kind, own) in enumerate(zip(work.kinds, others, strict=True), -len(others)):
        if isinstance(own, list):
            needed += kind.working_bytes(request.schema[number], own, whole.source_size)
    with PIXEL_MEMORY.reserve(needed):
        areas = [
            FieldArea(decode_field(work, task, number, own, whole, its_file), area)
            if isinstance(own, list)
            else own
            for number, own in enumerate(others, 1)
        ]
        origins = Origins(hashes, [0, *(own.decoded.conversions for own in areas)], size)
        for output in wanted:
            cuts = [cut for cut in task.cuts if output in cut.outputs]
            try:
                _add(work, makers[output], cuts, sample, area, areas, origins)
            except (BadImage, MissingExtra) as error:
                if isinstance(error, MissingExtra) and not work.skips_bad:  # Once is enough.
                    fault = Fault(_name_of(task), str(error))
                    raise DataError("an extra is missing", [fault]) from None
                # A file's rows stand or fall together.
                makers[output].faults |= {cut.row: str(error) for cut in cuts}
        del sample, areas  # Their decoded pixels must go before the reservation does.


def decode_field(
    work: Work, task: Task, number: int, files: list[bytes], image: Geometry, its_file: bytes = b""
) -> FieldValues:
    """That of tree `number`. A fault names the file that it is in."""
    kind, outputs = work.kinds[number - 1], (k for cut in task.cuts for k in cut.outputs)
    field = work.requests[next(outputs, 0)].schema[number - len(work.trees)]
    try:
        if work.first_step.decode and its_file:
            kind.check_decoded(_name_of(task), its_file, image.source_size)
        return kind.decode(field, files, image)
    except BadImage as error:
        own = (file.name for file in task.files[number] if file)
        names = ", ".join(map(work.trees[number].path_of, own))
        raise BadImage(f"{kind.name} {names}: {error}") from None


def _add(
    work: Work,
    maker: RowMaker,
    cuts: list[Cut],
    sample: Sample,
    area: Region,
    others: list[FieldArea],
    origins: Origins,
) -> None:
    """`sample` shows that `area` of the original."""
    steps = maker.request.steps
    fields = [
        (field, kind.for_output(field, own.decoded.values), own.area)
        for kind, field, own in zip(work.kinds, maker.other_fields, others, strict=True)
    ]
    for cut in cuts:
        cutout, values = None, [own for _, own, _ in fields]
        if steps[0].takes_parts:
            region, least = cut.cutout or sample.content
            cutout, origins = Cutout(shifted(region, area), least), origins._replace(region=region)
            if steps[0].skips_blanks and sample.source.is_blank(steps[0], cutout):
                maker.faults[cut.row] = BLANK  # It is taken out of the plan later.
                continue
            values = [
                kind_of(field).fitted(field, own, cutting(its_area, region))
                for field, own, its_area in fields
            ]
        render = partial(sample.render, steps, as_files=maker.as_files, cutout=cutout)
        following = (values, sample.geometry(steps[0], cutout)) if values else None
        maker.add(cut.row, render, following, origins)
