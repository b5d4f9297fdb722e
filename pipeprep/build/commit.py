"""Step 5: the rows put in their final order and layout, and published by the format."""

from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pipeprep.build.draft import Draft, DraftWriter, journal_entry
from pipeprep.build.existing import stamp_of
from pipeprep.build.plan import Plan
from pipeprep.build.settle import Settled
from pipeprep.build.write import new_entries
from pipeprep.model.arrays import Array
from pipeprep.model.errors import StoreError
from pipeprep.model.schema import PLACE
from pipeprep.store.formats.contract import IN_PLACE
from pipeprep.store.manifest import same_to_a_reader
from pipeprep.store.payloads import read_payloads, runs_of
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
        draft, index = _staged(settled) if output.format.in_place else _arranged(plan, settled)
        output.format.commit(draft.parts, output.path, replace(settled.contents, index=index))
        status, stamp = _status(plan, settled), stamp_of(output, settled.contents)
    existing.cache.save(stamp or 0, plan.sources.tokens.ravel(), hashes.ravel())
    return Outcome(status, locked and _clear_workspace(plan, settled))


def _status(plan: Plan, settled: Settled) -> str:
    planned, old = settled.plan, settled.plan.existing.contents
    if planned.is_whole:
        return "updated"
    if not planned.existing.present or plan.job.settings.overwrite:
        return "written"
    output_format = planned.output.format
    if old and output_format.in_place:  # An unfinished update also leaves a folder less than whole.
        return (
            "repaired"
            if same_to_a_reader(output_format.as_recorded(settled.contents), old)
            else "updated"
        )
    return "repaired"


def _staged(settled: Settled) -> tuple[Draft, Array]:
    """For an output that is updated in place, and so has one draft at most."""
    planned, donors, index = settled.plan, settled.supply.donors, settled.contents.index.copy()
    for number, donor in enumerate(donors):
        if not donor.draft:
            index["part"][settled.supply.donor_of[settled.rows] == number] = IN_PLACE
    newest = donors[-1]
    draft = newest.draft or Draft.begin(planned.output, planned.draft_key, settled.layout)
    if newest.entries is not None and not settled.decoded:  # A killed run may not have synced it.
        with closing(DraftWriter(planned.output, draft, settled.layout, newest.entries)) as writer:
            writer.sync()
    return draft, index


def _arranged(plan: Plan, settled: Settled) -> tuple[Draft, Array]:
    """A draft that holds exactly the output's rows, in order, and their index in it."""
    planned, rows, index = settled.plan, settled.rows, settled.contents.index
    newest, ready = settled.supply.donors[-1], _rows_in_position(settled)
    if ready and newest.draft and newest.entries is not None:
        draft, kept = newest.draft, newest.entries[:ready]
    else:
        draft = Draft.begin(planned.output, planned.draft_key, settled.layout)
        kept = np.zeros(0, journal_entry(index.shape[1]))
    with closing(DraftWriter(planned.output, draft, settled.layout, kept)) as writer:
        for run in runs_of(index["length"][ready:].sum(axis=1)):
            run = run + ready
            entries = new_entries(plan, planned, rows[run], index[run])
            for name in PLACE:
                entries["index"][name] = 0
            writer.append(rows[run], entries, _payloads(settled, run))
        writer.sync()
        return draft, index if ready == len(rows) else writer.entries()["index"]


def _rows_in_position(settled: Settled) -> int:
    """How many rows the newest draft has, if they are the output's first, in its layout."""
    supply, rows = settled.supply, settled.rows
    draft, theirs = supply.donors[-1].draft, supply.donor_of[rows] == len(supply.donors) - 1
    count = int(np.count_nonzero(theirs))
    is_a_beginning = (
        draft is not None
        and draft.layout_key == settled.layout.key
        and theirs[:count].all()
        and np.array_equal(supply.position[rows[:count]], np.arange(count))
        and np.array_equal(
            settled.contents.index["part"][:count], settled.layout.parts(rows[:count], 0)
        )
    )
    return count if is_a_beginning else 0


def _payloads(settled: Settled, run: Array) -> list[bytes]:
    entries = settled.contents.index[run]
    donor_of = np.repeat(settled.supply.donor_of[settled.rows[run]], entries.shape[1])
    payloads = [b""] * entries.size
    for number in np.unique(donor_of).tolist():
        theirs = np.flatnonzero(donor_of == number)
        found = read_payloads(settled.supply.donors[number].part_path, entries.ravel()[theirs])
        for position, payload in zip(theirs.tolist(), found, strict=True):
            if payload is None:  # A failing disk can change bytes and leave the file's times.
                settled.plan.existing.cache.distrust_output()
                label = settled.plan.output.label
                raise StoreError(f"{label} is damaged", advice="Run this again to repair it.")
            payloads[position] = payload
    return payloads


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
