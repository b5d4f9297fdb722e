"""From rendered images and their other fields to payloads and index entries."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from pipeprep.fields import kind_of
from pipeprep.imaging import codecs
from pipeprep.imaging.functions.transform import Function, Transform
from pipeprep.imaging.sample import Rendered
from pipeprep.imaging.signature import SignatureCollector
from pipeprep.model.arrays import Array
from pipeprep.model.geometry import Geometry, Size
from pipeprep.model.recipe import Steps
from pipeprep.model.regions import Region, chain_from
from pipeprep.model.schema import IMAGE, INDEX_ENTRY, REGION, Field, Schema

# The members of an index entry that a worker knows, in the order in which it notes them.
_KNOWN = "length conversions checksum source height width source_height source_width".split()
_KNOWN += REGION


class Request(NamedTuple):
    """What one output wants of each row."""

    steps: Steps
    schema: Schema
    signatures: bool

    @property
    def other_fields(self) -> list[Field]:
        return [field for field in self.schema if field.kind != IMAGE]


@dataclass(frozen=True)
class RenderedRows:
    """The rows of a batch for one output."""

    rows: Array
    index: Array  # with no places yet
    payloads: list[bytes]  # row by row, and within a row field by field
    signatures: Array | None
    faults: dict[int, str]  # why each of the other rows could not be made


class Origins(NamedTuple):
    """What a row's index entries say of its sources: the image's, and then each other field's."""

    hashes: Sequence[int]
    conversions: Sequence[int]
    size: Size | None = None  # of the original, if the steps do not start from all of that
    region: Region = (0, 0, 0, 0)


class RowMaker:
    """Makes a batch's rows for one output, from files or from the rows of a store."""

    def __init__(self, request: Request, transform: Transform | None) -> None:
        self.request, self._transform = request, transform
        self.other_fields = request.other_fields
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
        steps, fields = self.request.steps, self.other_fields
        geometries = chain_from(first, steps[1:])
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
