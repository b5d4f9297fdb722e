"""Step 5: the rows put in their final order and layout, and published by the format."""

from dataclasses import replace
from typing import NamedTuple

from pipeprep.model.arrays import Array
from pipeprep.model.errors import StoreError
from pipeprep.packing.output.arrange import DamagedDonor, arranged, staged_changes
from pipeprep.packing.output.draft import Draft
from pipeprep.packing.plan.existing import stamp_of
from pipeprep.packing.plan.planning import Plan
from pipeprep.packing.settle.settling import Settled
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
    existing.cache.save(stamp or 0, plan.sources.tokens.ravel(), hashes.ravel())
    return Outcome(status, locked and _clear_workspace(plan, settled))


def _final_draft(plan: Plan, settled: Settled) -> tuple[Draft, Array]:
    output = settled.plan.output
    if output.format.in_place:
        return staged_changes(settled)
    has_pieces = any(donor.in_pieces for donor in settled.supply.donors)
    try:
        if plan.job.can_delegate or has_pieces:
            from pipeprep.packing.cluster.join_shards import joined_shards

            return joined_shards(plan, settled)
        return arranged(plan.sources, settled)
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
