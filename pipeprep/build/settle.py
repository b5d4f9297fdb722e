"""Step 4: what each output will finally hold.

Only now is it known which rows are skipped and which are duplicates. The folds are fixed here, once
for all sizes. Nothing is written.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeprep.build import guards
from pipeprep.build.draft import Draft
from pipeprep.build.journal import signature_journal
from pipeprep.build.plan import OutputPlan, Plan
from pipeprep.build.provisional import ProvisionalFolds
from pipeprep.build.reuse import Supply
from pipeprep.build.strata import rarest_classes, stratified_by
from pipeprep.build.write import Written, WrittenOutput
from pipeprep.imaging.libraries import versions_for
from pipeprep.imaging.signature import SIGNATURE_BYTES
from pipeprep.model import conversions
from pipeprep.model.arrays import Array, locate
from pipeprep.model.errors import DataError, Fault
from pipeprep.model.wording import counted, listed
from pipeprep.store.contents import Contents
from pipeprep.store.duplicates import signatures_from_payloads
from pipeprep.store.formats.contract import Layout
from pipeprep.store.manifest import same_to_a_reader
from pipeprep.tables.folds import UNASSIGNED, draw_folds, settle_folds
from pipeprep.tables.groups import equal_pairs
from pipeprep.tables.near_duplicates import near_pairs


@dataclass(frozen=True)
class Settled:
    plan: OutputPlan
    rows: Array  # the planned rows that it holds
    contents: Contents  # with each payload placed as its donor has it
    supply: Supply
    layout: Layout
    decoded: int
    up_to_date: bool = False


def settle(plan: Plan, written: Written) -> list[Settled]:
    _refuse_faults(plan, written)
    outputs = [
        _without_skipped(plan, planned, own, written.hashes)
        for planned, own in zip(plan.outputs, written.outputs, strict=True)
    ]
    for one in outputs:
        for number, kind in enumerate(plan.sources.kinds, -len(plan.sources.kinds)):
            kind.check(one.contents.index[:, number], one.contents.labels)
    for provisional in dict.fromkeys(filter(None, (planned.folds for planned in plan.outputs))):
        folds = _final_folds(
            plan, provisional, [one for one in outputs if one.plan.folds is provisional]
        )
        outputs = [
            _with_folds(one, folds) if one.plan.folds is provisional else one for one in outputs
        ]
    if not plan.job.settings.overwrite:
        for one in outputs:
            guards.refuse_redrawn_folds(one.plan.existing, one.contents)
    return [replace(one, up_to_date=_is_up_to_date(one)) for one in outputs]


def _refuse_faults(plan: Plan, written: Written) -> None:
    """Raise, naming every bad image, unless they are to be skipped and good ones remain."""
    settings, total = plan.job.settings, len(plan.sources)
    causes = {row: cause for output in written.outputs for row, cause in output.faults.items()}
    good = total - len(causes)
    if not causes or (good and settings.skip_bad):
        return
    advice = (
        f"Replace them, or add --skip-bad to leave them out. The other {good:,} "
        f"{'is' if good == 1 else 'are'} kept and will not be redone."
    )
    if not settings.lenient and any("JPEG data" in cause for cause in causes.values()):
        advice += "\n--lenient accepts damaged JPEGs that still decode."
    state = "is not complete" if plan.job.format.in_place else "was not written"
    raise DataError(
        f"{len(causes):,} of {counted(total, 'image')} cannot be used; "
        f"{listed(output.label for output in plan.job.outputs)} {state}",
        [Fault(plan.sources.images.name_of(row), causes[row]) for row in sorted(causes)],
        advice if good else "",
        shown=None,
    )


def _without_skipped(plan: Plan, planned: OutputPlan, own: WrittenOutput, hashes: Array) -> Settled:
    contents, images, supply = planned.contents, plan.sources.images, own.supply
    rows = np.flatnonzero(supply.present)
    index = supply.index(rows, len(contents.schema))
    contents = replace(
        contents,
        labels=contents.labels.take(rows) if own.faults else contents.labels,
        index=index,
        source_bytes=int(plan.sources.sizes[rows].sum()),
        skipped=contents.skipped
        + [Fault(images.id_of(row), own.faults[row]) for row in sorted(own.faults)],
        libraries=_libraries(planned, supply, index),
        left_out=np.union1d(contents.left_out, hashes[list(own.faults), 0]),
    )
    if own.faults and not plan.job.settings.overwrite:
        guards.refuse_lost_rows(planned.existing, contents.labels)
    if planned.folds and planned.wants_signatures:
        has_new_rows = bool(own.decoded or (planned.folds.kept[rows] == UNASSIGNED).any())
        contents = replace(
            contents, signatures=_signatures(planned, contents, supply, has_new_rows)
        )
    return Settled(planned, rows, contents, supply, planned.layout, own.decoded)


def _libraries(planned: OutputPlan, supply: Supply, index: Array) -> dict[str, str]:
    """Every version that made any of the rows, so that --overwrite knows to make old rows again."""
    today, old = versions_for(conversions.union(index["conversions"])), planned.existing.contents
    if not (old and supply.donors and not supply.donors[0].draft and (supply.donor_of == 0).any()):
        return today
    # Where the old rows do not name a decoder's library, they owe nothing to it.
    optional = {name: today[name] for name in today if name not in planned.contents.libraries}
    earlier = optional | old.libraries
    return {
        name: " and ".join(sorted({*str(earlier.get(name, "none")).split(" and "), version}))
        for name, version in today.items()
    }


def _signatures(
    planned: OutputPlan, contents: Contents, supply: Supply, needed: bool
) -> Array | None:
    """From the workers and the old store. Any others come from the stored pixels, if `needed`."""
    workspace, old = planned.output.workspace, planned.existing.contents
    pieces = [piece.folder for draft in Draft.all_in(workspace) for piece in draft.pieces()]
    noted = np.concatenate([signature_journal(folder).read() for folder in (workspace, *pieces)])
    known = [(noted["checksum"], noted["signature"])]
    if old and old.signatures is not None and planned.existing.has_intact("rows", "signatures"):
        known.insert(0, (old.rows["checksum"], old.signatures))
    signatures, lacking = (
        np.zeros((len(contents), SIGNATURE_BYTES), np.uint8),
        np.ones(len(contents), bool),
    )
    for checksums, values in known:
        found = locate(contents.rows["checksum"], checksums)
        signatures[found >= 0], lacking[found >= 0] = values[found[found >= 0]], False
    if lacking.any() and not needed:
        return None
    for number, donor in enumerate(supply.donors):
        theirs = lacking & (supply.donor_of[supply.present] == number)
        entries = contents.rows[theirs]
        signatures[theirs] = signatures_from_payloads(donor.part_path, contents.schema[0], entries)
    return signatures


def _final_folds(plan: Plan, provisional: ProvisionalFolds, outputs: Sequence[Settled]) -> Array:
    """A fold for every planned row; a skipped one keeps its provisional fold."""
    made = np.zeros(len(plan.sources), bool)
    for one in outputs:
        made[one.rows] = True
    rows, position = np.flatnonzero(made), np.cumsum(made) - 1
    copies, look_alikes = [], []
    for one in outputs:
        copies.append(one.rows[equal_pairs(one.contents.rows["source"])])
        look_alikes.append(one.rows[equal_pairs(one.contents.rows["checksum"])])
    # Signatures hardly differ between sizes, and the largest has the most exact ones.
    largest = max(outputs, key=lambda one: one.contents.typical_row_bytes)
    if largest.contents.signatures is not None and (provisional.kept[rows] == UNASSIGNED).any():
        look_alikes.append(largest.rows[near_pairs(largest.contents.signatures)])
    labels, folds = plan.sources.images.labels, provisional.folds.copy()
    labels, drawn = labels if made.all() else labels.take(rows), folds[rows]
    has_new_rows = (provisional.kept[rows] == UNASSIGNED).any()
    if has_new_rows and (found := rarest_classes(largest.contents, largest.supply)):
        classes = np.full((len(found), len(made)), -1)
        classes[:, largest.rows] = found
        labels = stratified_by(labels, list(classes[:, rows]), provisional.spec.count)
        groups, kept = provisional.groups[rows], provisional.kept[rows]
        drawn = draw_folds(labels, groups, provisional.spec, kept)
    folds[rows] = settle_folds(
        labels,
        provisional.groups[rows],
        provisional.spec,
        provisional.kept[rows],
        drawn,
        position[np.concatenate(copies)],
        position[np.concatenate(look_alikes)],
    )
    return folds


def _with_folds(settled: Settled, folds: Array) -> Settled:
    planned = settled.plan
    if planned.folds is None or np.array_equal(folds, planned.folds.folds):
        return settled
    # In TFRecords the fold picks the shard, so the rows get a new layout.
    layout = planned.output.format.layout(planned.folds.added_to(planned.contents, folds))
    contents = planned.folds.added_to(settled.contents, folds[settled.rows])
    return replace(settled, contents=contents, layout=layout)


def _is_up_to_date(settled: Settled) -> bool:
    old, output_format = settled.plan.existing.contents, settled.plan.output.format
    if old is None or not settled.plan.is_whole:
        return False
    return same_to_a_reader(output_format.as_recorded(settled.contents), old)
