"""What a worker does with a batch of tasks: read, hash and render. It writes nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from pipeprep.fields import kind_of
from pipeprep.fields.source import FieldSource, FieldValues
from pipeprep.files.tree import File, Tree
from pipeprep.imaging import codecs
from pipeprep.imaging.functions.transform import Function, Transform
from pipeprep.imaging.functions.user_decoder import UserDecoder
from pipeprep.imaging.sample import Rendered, Sample
from pipeprep.imaging.signature import SignatureCollector
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, DataError, Fault, MissingExtra
from pipeprep.model.geometry import Geometry, Size, geometry_for
from pipeprep.model.recipe import Steps
from pipeprep.model.schema import IMAGE, INDEX_ENTRY, Field, Schema
from pipeprep.packing.inputs.scan import read_sample, source_hash
from pipeprep.system.memory import MemoryBudget, reuse_large_blocks

# Always taken in this order, so that they cannot deadlock.
_FILE_MEMORY = MemoryBudget(1_000_000_000)
PIXEL_MEMORY = MemoryBudget(1_500_000_000)
# The members of an index entry that a worker knows, in the order in which it notes them.
_KNOWN = "length conversions checksum source height width source_height source_width".split()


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


class Task(NamedTuple):
    row: int
    files: Sequence[Sequence[File | None]]  # for each tree, with None for a missing one
    size: int
    outputs: Sequence[int]  # those that want the row; with none, its sources are only hashed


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


def run_batch(work: Work, tasks: Sequence[Task]) -> Results:
    reuse_large_blocks()
    makers = [RowMaker(request, work.transform) for request in work.requests]
    hashes = np.zeros((len(tasks), len(work.trees)), np.uint64)
    for number, task in enumerate(tasks):
        if work.is_cancelled():
            break
        try:
            with _FILE_MEMORY.reserve(task.size):
                files = _read(work, task)
                hashes[number] = row_hashes = list(map(source_hash, files))
                if task.outputs:
                    _render(work, task, files, row_hashes, makers)
        except BadImage as error:
            for output in task.outputs:
                makers[output].faults[task.row] = str(error)
        except MemoryError:
            name = _name_of(task)
            raise DataError(f"out of memory on {name}", advice="Try fewer --jobs.") from None
    return Results(np.array([task.row for task in tasks]), hashes, [one.made() for one in makers])


def _name_of(task: Task) -> str:
    return next((file.name for file in task.files[0] if file), "an image")


def _read(work: Work, task: Task) -> list[list[bytes]]:
    channels = work.requests[0].steps[0].channels if work.requests else ()
    files = [read_sample(work.trees[0], task.files[0], channels, work.any_kind)]
    for number, kind in enumerate(work.kinds, 1):
        own = task.files[number]
        files.append(read_sample(work.trees[number], own, (kind.name,) * len(own)))
    return files


def _render(
    work: Work, task: Task, files: list[list[bytes]], hashes: list[int], makers: "list[RowMaker]"
) -> None:
    """The image is decoded once for all the sizes that its scale serves."""
    sample = Sample(files[0], work.requests[0].steps[0], work.lenient, work.decoder, work.is_long)
    needed = max(sample.working_bytes(work.requests[output].steps[0]) for output in task.outputs)
    request = work.requests[task.outputs[0]]
    for number, kind in enumerate(work.kinds, -len(work.kinds)):
        size = sample.geometry(request.steps[0]).source_size
        needed += kind.working_bytes(request.schema[number], files[number], size)
    with PIXEL_MEMORY.reserve(needed):
        others = _decode_others(work, task, files, sample) if work.kinds else []
        for output in task.outputs:
            try:
                _add(makers[output], task.row, sample, work.kinds, others, hashes)
            except (BadImage, MissingExtra) as error:
                if isinstance(error, MissingExtra) and not work.skips_bad:  # Once is enough.
                    fault = Fault(_name_of(task), str(error))
                    raise DataError("an extra is missing", [fault]) from None
                makers[output].faults[task.row] = str(error)
        del sample, others  # Their decoded pixels must go before the reservation does.


def _decode_others(
    work: Work, task: Task, files: list[list[bytes]], sample: Sample
) -> list[FieldValues]:
    """The fields after the image. A fault names the file that it is in."""
    request, decoded = work.requests[task.outputs[0]], []
    geometry, fields = sample.geometry(request.steps[0]), request.schema[-len(work.kinds) :]
    for number, (kind, field) in enumerate(zip(work.kinds, fields, strict=True), 1):
        try:
            if request.steps[0].decode:
                kind.check_decoded(_name_of(task), files[0][0], geometry.source_size)
            decoded.append(kind.decode(field, files[number], geometry))
        except BadImage as error:
            own = (file.name for file in task.files[number] if file)
            names = ", ".join(map(work.trees[number].path_of, own))
            raise BadImage(f"{kind.name} {names}: {error}") from None
    return decoded


def _add(
    maker: "RowMaker",
    row: int,
    sample: Sample,
    kinds: Sequence[FieldSource],
    decoded: list[FieldValues],
    hashes: list[int],
) -> None:
    steps, others = maker.request.steps, None
    if kinds:
        triples = zip(kinds, maker.other_fields, decoded, strict=True)
        values = [kind.for_output(field, own.values) for kind, field, own in triples]
        others = values, sample.geometry(steps[0])
    render = partial(sample.render, steps, as_files=maker.as_files)
    maker.add(row, render, others, Origins(hashes, [0, *(own.conversions for own in decoded)]))


class Origins(NamedTuple):
    """What a row's index entries say of its sources: the image's, and then each other field's."""

    hashes: Sequence[int]
    conversions: Sequence[int]
    size: Size | None = None  # of the original, if the steps do not start from that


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
        original = origins.size or image.geometries[0].source_size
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
            others[:] = map(np.reshape, changed, [values.shape for values in others])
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
