"""What a worker does with a batch of tasks: read, hash and render. It writes nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from xxhash import xxh3_64_intdigest

from pipeprep.fields import kind_of
from pipeprep.fields.source import FieldSource, FieldValues
from pipeprep.files.tree import File, Tree
from pipeprep.imaging import codecs
from pipeprep.imaging.functions.transform import Function, Transform
from pipeprep.imaging.functions.user_decoder import UserDecoder
from pipeprep.imaging.parts.slide import Window
from pipeprep.imaging.sample import Files, Rendered, Sample
from pipeprep.imaging.signature import SignatureCollector
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, DataError, Fault, MissingExtra
from pipeprep.model.geometry import Geometry, Size, geometry_for
from pipeprep.model.recipe import Recipe, Steps
from pipeprep.model.regions import BLANK, Cutout, Region, all_of, cutting, shifted
from pipeprep.model.schema import IMAGE, INDEX_ENTRY, REGION, Field, Schema
from pipeprep.packing.inputs.large_files import SampleFiles
from pipeprep.packing.inputs.scan import read_sample, source_hash
from pipeprep.system.memory import MemoryBudget, reuse_large_blocks

T = TypeVar("T")
# Always taken in this order, so that they cannot deadlock.
_FILE_MEMORY = MemoryBudget(1_000_000_000)
PIXEL_MEMORY = MemoryBudget(1_500_000_000)
# The members of an index entry that a worker knows, in the order in which it notes them.
_KNOWN = "length conversions checksum source height width source_height source_width".split()
_KNOWN += REGION


class Request(NamedTuple):
    """What one output wants of each row."""

    steps: Steps
    schema: Schema
    signatures: bool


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

    def render(self, work: Work, task: "Task", makers: "Sequence[RowMaker]") -> None: ...


class Task(NamedTuple):
    files: Sequence[Sequence[File | None]]  # for each tree, with None for a missing one
    size: int
    cuts: Sequence[Cut]  # If no output wants any, the files are only hashed.
    shared: SharedFile | None = None


@dataclass(frozen=True)
class RenderedRows:
    """The rows of a batch for one output."""

    rows: Array
    index: Array  # with no places yet
    payloads: list[bytes]  # row by row, and within a row field by field
    signatures: Array | None
    faults: dict[int, str]  # why each of the other rows could not be made


class Results(NamedTuple):
    """What came of a batch of tasks, with one `RenderedRows` for each output."""

    rows: Array
    hashes: Array  # 0 for a source that cannot be read
    made: list[RenderedRows]
    parts: Sequence[bytes] = ()  # what a survey found in each file


class Origins(NamedTuple):
    """What a row's index entries say of its sources: the image's, and then each other field's."""

    hashes: Sequence[int]
    conversions: Sequence[int]
    size: Size | None = None  # of the original, if the steps do not start from all of that
    region: Region = (0, 0, 0, 0)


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
    makers: "Sequence[RowMaker]",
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
    maker: "RowMaker",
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


class RowMaker:
    """Makes a batch's rows for one output, from files or from the rows of a store."""

    def __init__(self, request: Request, transform: Transform | None) -> None:
        self.request, self._transform = request, transform
        self.other_fields = [field for field in request.schema if field.kind != IMAGE]
        # A resized folder keeps each channel that came from a file of its own as a file.
        first = request.schema[0]
        self.as_files = first.name != IMAGE or any(
            first.depth < s.depth for s in request.steps[-1:]
        )
        self._rows: list[int] = []
        self._entries: list[tuple[int, ...]] = []
        self._payloads: list[bytes] = []
        self._signatures = SignatureCollector() if request.signatures else None
        self.faults: dict[int, str] = {}

    def add(
        self,
        row: int,
        render: Callable[[Function | None], Rendered],
        others: tuple[list[Array], Geometry] | None,
        origins: Origins,
    ) -> None:
        """`others` are the values of any other fields, and the geometry of the first step."""
        image, fitted = self._together(render, *others) if others else (render(self._transform), [])
        bits = origins.conversions[0] | image.conversions
        made = [(payload, bits, origins.hashes[0], image.shape) for payload in image.payloads]
        for number, (field, values) in enumerate(zip(self.other_fields, fitted, strict=True), 1):
            payload = codecs.encode(values, field.encoding, 100, unfiltered=True)
            made.append(
                (payload, origins.conversions[number], origins.hashes[number], values.shape)
            )
        original = *(origins.size or image.geometries[0].source_size), *origins.region
        for payload, conversions, source, shape in made:
            checksum = xxh3_64_intdigest(payload)
            self._entries.append(
                (len(payload), conversions, checksum, source, *shape[:2], *original)
            )
            self._payloads.append(payload)
        self._rows.append(row)
        if self._signatures:
            self._signatures.add(image.pixels())

    def _together(
        self, render: Callable[[Function | None], Rendered], others: list[Array], first: Geometry
    ) -> tuple[Rendered, list[Array]]:
        """The other fields follow the image's geometries, and meet it in the one transform."""
        steps, fields, geometries = self.request.steps, self.other_fields, [first]
        for step in steps[1:]:
            geometries.append(geometry_for(geometries[-1].canvas_size, 1, step.size, step.fit))
        split = next((number for number, step in enumerate(steps, 1) if step.transform), 0)
        others = _fitted(fields, others, geometries[:split])

        def transform(image: Array) -> Array:
            assert self._transform
            given = {
                field.name: kind_of(field).shaped(field, values)
                for field, values in zip(fields, others, strict=True)
            }
            image, changed = self._transform.with_fields(image, given)
            others[:] = map(np.reshape, changed, [(-1, *values.shape[1:]) for values in others])
            return image

        image = render(transform)
        return image, _fitted(fields, others, geometries[split:])

    def made(self) -> RenderedRows:
        index = np.zeros(len(self._entries), INDEX_ENTRY)
        index[_KNOWN] = self._entries
        return RenderedRows(
            np.array(self._rows, np.int64),
            index.reshape(-1, len(self.request.schema)),
            self._payloads,
            self._signatures.result() if self._signatures else None,
            self.faults,
        )


def _fitted(fields: list[Field], others: list[Array], geometries: list[Geometry]) -> list[Array]:
    for geometry in geometries:
        others = [
            kind_of(field).fitted(field, values, geometry)
            for field, values in zip(fields, others, strict=True)
        ]
    return others
