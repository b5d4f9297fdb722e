"""Step 3: each batch appended to its output's draft as it arrives, and journalled.

A fresh build leaves the draft exactly as the output will be. Anything else is put in order later.
"""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from pipeprep.build.draft import Draft, DraftWriter, journal_entry
from pipeprep.build.journal import Journal
from pipeprep.build.plan import OutputPlan, Plan
from pipeprep.build.reuse import Donor, Supply
from pipeprep.build.worker import Made, Results
from pipeprep.imaging.signature import SIGNATURE_BYTES
from pipeprep.model.arrays import Array
from pipeprep.model.errors import DataError
from pipeprep.model.wording import dimensions, printable
from pipeprep.system import disk

_SIGNATURE = np.dtype([("checksum", "<u8"), ("signature", "u1", (SIGNATURE_BYTES,))])
_LEAST_ENCODED_BYTES = 60


@dataclass(frozen=True)
class WrittenOutput:
    supply: Supply  # the plan's, with the new rows
    faults: dict[int, str]  # by row, why it could not be made
    decoded: int


@dataclass(frozen=True)
class Written:
    hashes: Array  # of every source that could be read
    outputs: list[WrittenOutput]


def write(plan: Plan, batches: Iterable[Results], before_changing: Callable[[], None]) -> Written:
    hashes = plan.hashes.copy()
    with ExitStack() as stack:
        writers = [_OutputWriter(plan, output, stack) for output in plan.outputs]
        for batch in batches:
            hashes[batch.rows] = batch.hashes
            for writer, made in zip(writers, batch.made, strict=True):
                writer.faults |= made.faults
                if len(made.rows):
                    before_changing()
                    writer.add(made)
        return Written(hashes, [writer.finish() for writer in writers])


def signature_journal(output: OutputPlan) -> Journal:
    """Each image's signature, by its payload's checksum, whichever draft the payload is in."""
    return Journal(output.output.workspace / "signatures", _SIGNATURE)


def new_entries(plan: Plan, output: OutputPlan, rows: Array, index: Array) -> Array:
    """Journal entries for these rows."""
    schema = output.contents.schema
    entries = np.zeros(len(rows), journal_entry(len(schema)))
    entries["id"], entries["index"] = plan.ids[rows], index
    entries["tokens"] = plan.sources.tokens[rows][:, plan.sources.columns_for(schema)]
    return entries


def check_space(plan: Plan) -> None:
    """Refuse a job that certainly cannot fit."""
    in_order = (
        not plan.job.tree.sequential or (np.diff(plan.sources.images.reading_order()) > 0).all()
    )
    needs = []
    for one in plan.outputs:
        rows = one.new_rows
        copied_later = not in_order or any(not donor.draft for donor in one.supply.donors)
        if rows and copied_later and not one.output.format.in_place:
            rows += len(plan.sources) - one.retried_rows
        image = one.contents.schema[0]
        is_exact = image.encoding == "raw" and image.size
        each = one.contents.typical_row_bytes if is_exact else _LEAST_ENCODED_BYTES
        needs.append((one.output.workspace, rows * each))
    disk.check_space(needs, "this")


class _OutputWriter:
    def __init__(self, plan: Plan, output: OutputPlan, stack: ExitStack) -> None:
        self._plan, self._output, self._stack = plan, output, stack
        self._writer: DraftWriter | None = None
        self._intact = np.zeros(0, bool)  # of the rows that the draft had already
        self._rows: list[Array] = []
        self.faults: dict[int, str] = {}

    def add(self, made: Made) -> None:
        self._refuse_other_sizes(made)
        self._writer = self._writer or self._open()
        if made.signatures is not None:
            noted = np.zeros(len(made.rows), _SIGNATURE)
            noted["checksum"], noted["signature"] = made.index["checksum"][:, 0], made.signatures
            signature_journal(self._output).append(noted)
        entries = new_entries(self._plan, self._output, made.rows, made.index)
        self._writer.append(made.rows, entries, made.payloads)
        self._rows.append(made.rows)

    def _open(self) -> DraftWriter:
        """Go on in the newest draft if it has the same layout; otherwise begin one."""
        planned, output = self._output, self._output.output
        output.format.begin(output.path, planned.contents)
        signatures = signature_journal(planned)
        signatures.keep_first(len(signatures.read()))
        newest = planned.supply.donors[-1] if planned.supply.donors else None
        if newest and newest.draft and newest.draft.layout_key == planned.layout.key:
            # Damaged rows at its end are cut off, so that their new copies take the same places.
            self._intact = np.trim_zeros(newest.intact, "b")
            draft, kept = newest.draft, np.asarray(newest.entries)[: len(self._intact)]
        else:
            draft = Draft.begin(output, planned.draft_key, planned.layout)
            kept = np.zeros(0, journal_entry(len(planned.contents.schema)))
        writer = DraftWriter(output, draft, planned.layout, kept)
        self._stack.callback(writer.close)
        return writer

    def _refuse_other_sizes(self, made: Made) -> None:
        size, images = self._output.contents.schema[0].size, made.index[:, 0]
        if size is None:
            return
        odd = np.flatnonzero((images["height"] != size[0]) | (images["width"] != size[1]))
        if len(odd):
            found = images[["height", "width"]][odd[0]].tolist()
            name = self._plan.sources.images.name_of(made.rows[odd[0]])
            raise DataError(
                f"the images are not all of one size: {printable(name)} is "
                f"{dimensions(found)}, not {dimensions(size)}",
                advice="Give --size.",
            )

    def finish(self) -> WrittenOutput:
        if self._writer is None:
            return WrittenOutput(self._output.supply, self.faults, 0)
        self._writer.sync()
        rows = np.concatenate(self._rows)
        intact = np.append(self._intact, np.ones(len(rows), bool))
        draft = Donor.of_draft(self._writer.draft, self._writer.entries(), intact)
        return WrittenOutput(self._output.supply.with_new_rows(draft, rows), self.faults, len(rows))
