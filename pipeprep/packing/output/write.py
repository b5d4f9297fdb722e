"""Step 3: each batch appended to its output's draft as it arrives, and journalled.

A fresh build leaves the draft exactly as the output will be. Anything else is put in order later.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.errors import DataError
from pipeprep.model.schema import Schema
from pipeprep.model.wording import dimensions, printable
from pipeprep.packing.inputs.scan import Scan
from pipeprep.packing.output.draft import (
    LARGEST_WRITE_BYTES,
    DraftWriter,
    Journal,
    signature_journal,
)
from pipeprep.packing.plan.planning import OutputPlan, Plan
from pipeprep.packing.plan.reuse import Donor, RowPlaces
from pipeprep.packing.render.row_maker import RenderedRows
from pipeprep.packing.render.worker import Results
from pipeprep.system import disk
from pipeprep.system.read_ahead import Stopwatch

_LEAST_ENCODED_BYTES = 60


@dataclass(frozen=True)
class WrittenOutput:
    row_places: RowPlaces  # the plan's, with the new rows
    faults: dict[int, str] = field(default_factory=dict)  # by row, why it could not be made
    decoded: int = 0


@dataclass(frozen=True)
class Written:
    hashes: Array  # of every source that could be read
    outputs: list[WrittenOutput]

    @classmethod
    def nothing(cls, plan: Plan) -> Self:
        return cls(plan.hashes, [WrittenOutput(output.row_places) for output in plan.outputs])

    def after(self, earlier: "Written") -> "Written":
        """The rows that an earlier plan of this run decoded count as decoded, not as reused."""
        pairs = zip(self.outputs, earlier.outputs, strict=True)
        outputs = [replace(one, decoded=one.decoded + before.decoded) for one, before in pairs]
        return Written(self.hashes, outputs)

    def needs(self) -> Array:
        """For each row and output, whether it is still to be tried."""
        needs = np.column_stack([~output.row_places.present for output in self.outputs])
        for number, output in enumerate(self.outputs):
            needs[list(output.faults), number] = False
        return needs


def write(
    plan: Plan, so_far: Written, batches: Iterable[Results], before_changing: Callable[[], None]
) -> Written:
    hashes = so_far.hashes.copy()
    with ExitStack() as stack:
        writers = [
            _OutputWriter(plan.scan, planned, written, stack)
            for planned, written in zip(plan.outputs, so_far.outputs, strict=True)
        ]
        schemas = [planned.contents.schema for planned in plan.outputs]
        checked = (of_right_sizes(plan.scan, schemas, batch) for batch in batches)
        for group in _in_groups(checked):
            for batch in group:
                hashes[batch.rows] = batch.hashes
            for number, writer in enumerate(writers):
                made = _joined([batch.made[number] for batch in group])
                writer.faults |= made.faults
                if len(made.rows):
                    before_changing()
                    writer.add(made)
        return Written(hashes, [writer.finish() for writer in writers])


def _in_groups(batches: Iterable[Results]) -> Iterator[list[Results]]:
    """Each batch alone, unless writing waits for the disk: then they gather for as long again."""
    group, size, gather_until = [], 0, 0.0
    try:
        for batch in batches:
            group.append(batch)
            size += sum(int(made.index["length"].sum()) for made in batch.made)
            if size >= LARGEST_WRITE_BYTES or time.perf_counter() >= gather_until:
                writing = Stopwatch()
                yield group
                group, size, gather_until = [], 0, time.perf_counter() + writing.waited()
    except Exception:
        if group:  # Finished work is kept.
            yield group
        raise
    if group:
        yield group


def _joined(pieces: list[RenderedRows]) -> RenderedRows:
    signatures = [piece.signatures for piece in pieces if piece.signatures is not None]
    return RenderedRows(
        np.concatenate([piece.rows for piece in pieces]),
        np.concatenate([piece.index for piece in pieces]),
        [payload for piece in pieces for payload in piece.payloads],
        np.concatenate(signatures) if signatures else None,
        {row: cause for piece in pieces for row, cause in piece.faults.items()},
    )


def append_made(
    writer: DraftWriter, signatures: Journal, scan: Scan, schema: Schema, made: RenderedRows
) -> None:
    """Journal and append a batch's new rows, on this machine or on a cluster's worker."""
    if made.signatures is not None:
        noted = np.zeros(len(made.rows), signatures.entry)
        noted["checksum"], noted["signature"] = made.index["checksum"][:, 0], made.signatures
        signatures.append(noted)
    writer.append(made.rows, scan.journal_entries(schema, made.rows, made.index), made.payloads)


def of_right_sizes(scan: Scan, schemas: list[Schema], batch: Results) -> Results:
    """The batch as it is. Raises DataError if an image has another size than its output."""
    for (image, *_), made in zip(schemas, batch.made, strict=True):
        sizes = made.index[:, 0][["height", "width"]].tolist() if image.size else []
        for row, size in enumerate(sizes):
            if size != image.size:
                raise DataError(
                    "the images are not all of one size: "
                    f"{printable(scan.images.name_of(made.rows[row]))} is "
                    f"{dimensions(size)}, not {dimensions(image.shape[:2])}",
                    advice="Give --size.",
                )
    return batch


def check_space(plan: Plan) -> None:
    """Refuse a job that certainly cannot fit."""
    in_order = (np.diff(plan.scan.reading_order()) > 0).all()
    needs = []
    for one in plan.outputs:
        rows = one.new_rows
        copied_later = not in_order or any(not donor.draft for donor in one.row_places.donors)
        if rows and copied_later and not one.output.format.in_place:
            rows += len(plan.scan) - one.retried_rows
        image = one.contents.schema[0]
        is_exact = image.encoding == "raw" and image.size and not one.contents.recipe.skips_blanks
        each = one.contents.typical_row_bytes if is_exact else _LEAST_ENCODED_BYTES
        needs.append((one.output.workspace, rows * each))
    disk.check_space(needs, "this")


class _OutputWriter:
    """Opens an output's draft when its first new row arrives."""

    def __init__(
        self, scan: Scan, planned: OutputPlan, so_far: WrittenOutput, stack: ExitStack
    ) -> None:
        self._sources, self._planned, self._so_far, self._stack = scan, planned, so_far, stack
        self._writer: DraftWriter | None = None
        self._signatures = signature_journal(planned.output.workspace)
        self._rows: list[Array] = []
        self.faults = dict(so_far.faults)

    def add(self, made: RenderedRows) -> None:
        self._writer = self._writer or self._open()
        schema = self._planned.contents.schema
        append_made(self._writer, self._signatures, self._sources, schema, made)
        self._rows.append(made.rows)

    def _open(self) -> DraftWriter:
        """Go on in the newest draft if it has the same layout; otherwise begin one."""
        planned, donors = self._planned, self._so_far.row_places.donors
        planned.output.format.begin(planned.output.path, planned.contents)
        self._signatures.keep_first(len(self._signatures.read()))
        if donors and donors[-1].can_go_on_under(planned.layout):
            # Damaged rows at its end are cut off, so that their new copies take the same places.
            kept = len(np.trim_zeros(donors[-1].intact, "b"))
            writer = donors[-1].writer_after(kept, planned.layout)
        else:
            writer = planned.new_writer(planned.layout)
        self._stack.callback(writer.close)
        return writer

    def finish(self) -> WrittenOutput:
        if self._writer is None:
            return replace(self._so_far, faults=self.faults)
        self._writer.sync()
        rows = np.concatenate(self._rows)
        draft = Donor.of_draft(self._writer.draft, self._writer.entries())
        row_places = self._so_far.row_places.with_new_rows(draft, rows)
        return WrittenOutput(row_places, self.faults, self._so_far.decoded + len(rows))
