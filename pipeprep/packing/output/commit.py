"""Step 5: the rows put in their final order and layout, and published by the format."""

from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.errors import StoreError
from pipeprep.packing.inputs.scan import Scan
from pipeprep.packing.output.draft import (
    DamagedDonor,
    Draft,
    copy_rows,
)
from pipeprep.packing.plan.existing import stamp_of
from pipeprep.packing.plan.planning import Plan
from pipeprep.packing.settle.settling import Settled
from pipeprep.store.formats.contract import IN_PLACE
from pipeprep.system import workspace


class Outcome(NamedTuple):
    status: str  # written, updated, repaired or up to date
    keeps_other_drafts: bool


def commit(plan: Plan, settled: Settled, hashes: Array, locked: bool) -> Outcome:
    existing, output = settled.plan.existing, settled.plan.output
    if settled.up_to_date:
        status, stamp = "up to date", existing.touch()
    else:
        # Something else may have taken the name during a long run.
        output.format.holds_output(output.path, output.label)
        draft, index = _final_draft(plan, settled)
        output.format.commit(draft.parts, output.path, replace(settled.contents, index=index))
        status, stamp = _status(plan, settled), stamp_of(output, settled.contents)
    existing.cache.save(stamp or 0, plan.scan.tokens.ravel(), hashes.ravel())
    return Outcome(status, locked and _clear_workspace(plan, settled))


def _final_draft(plan: Plan, settled: Settled) -> tuple[Draft, Array]:
    output = settled.plan.output
    if output.format.in_place:
        return _draft_of_changes(settled)
    has_pieces = any(donor.in_pieces for donor in settled.row_places.donors)
    try:
        if plan.job.can_delegate or has_pieces:
            from pipeprep.packing.cluster.join_shards import joined_shards

            return joined_shards(plan, settled)
        return _draft_in_order(plan.scan, settled)
    except DamagedDonor:  # A failing disk can change bytes and leave the file's times.
        settled.plan.existing.cache.distrust_output()
        advice = "Run this again to repair it."
        raise StoreError(f"{output.label} is damaged", advice=advice) from None


def _status(plan: Plan, settled: Settled) -> str:
    planned = settled.plan
    if planned.is_whole:
        return "updated"
    if not planned.existing.present or plan.job.settings.overwrite:
        return "written"
    # An unfinished update also leaves such an output less than whole.
    if planned.output.format.in_place and planned.existing.contents and not settled.is_as_before():
        return "updated"
    return "repaired"


def _clear_workspace(plan: Plan, settled: Settled) -> bool:
    """Returns whether it kept drafts of other recipes, as a mistyped option must not cost them."""
    folder, recipe = settled.plan.output.workspace, settled.plan.draft_key.recipe
    drafts = Draft.all_in(folder)
    own = [draft for draft in drafts if draft.key.recipe == recipe or not draft.has_rows()]
    if plan.job.settings.overwrite or len(own) == len(drafts):
        workspace.clear(folder)
        return False
    for draft in own:
        draft.remove()
    return True


def _draft_in_order(scan: Scan, settled: Settled) -> tuple[Draft, Array]:
    """The synced draft, and the rows' index in it. Rows that are not in position are copied."""
    rows, index, row_places = settled.rows, settled.contents.index, settled.row_places
    if ready := _rows_in_position(settled):
        writer = row_places.donors[-1].writer_after(ready, settled.layout)
    else:
        writer = settled.plan.new_writer(settled.layout)
    with closing(writer):
        rest = rows[ready:]
        entries = scan.journal_entries(settled.contents.schema, rest, index[ready:])
        paths = [donor.part_path for donor in row_places.donors]
        copy_rows(writer, rest, entries, row_places.donor_of[rest], paths)
        writer.sync()
    return writer.draft, writer.entries()["index"] if len(rest) else index


def _draft_of_changes(settled: Settled) -> tuple[Draft, Array]:
    """The same for an output that is updated in place. Its one draft holds only what changes."""
    donors, index = settled.row_places.donors, settled.contents.index.copy()
    for number, donor in enumerate(donors):
        if not donor.draft:
            index["part"][settled.row_places.donor_of[settled.rows] == number] = IN_PLACE
    newest = donors[-1]
    if newest.draft and not settled.decoded:  # A killed run may not have synced it.
        with closing(newest.writer_after(len(newest.ids), settled.layout)) as writer:
            writer.sync()
    return newest.draft or settled.plan.begin_draft(settled.layout), index


def _rows_in_position(settled: Settled) -> int:
    """How many rows the newest draft has, if they are the output's first, in its layout."""
    row_places, rows = settled.row_places, settled.rows
    theirs = row_places.donor_of[rows] == len(row_places.donors) - 1
    count = int(np.count_nonzero(theirs))
    is_a_beginning = (
        row_places.donors[-1].can_go_on_under(settled.layout)
        and theirs[:count].all()
        and np.array_equal(row_places.position[rows[:count]], np.arange(count))
        and np.array_equal(
            settled.contents.index["part"][:count], settled.layout.parts(rows[:count], 0)
        )
    )
    return count if is_a_beginning else 0
