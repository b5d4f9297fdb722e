"""Step 4: what each output will finally hold.

Only now is it known which rows are skipped and which are duplicates. The folds are fixed here, once
for all sizes. Nothing is written.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pipeprep.imaging.libraries import versions_for
from pipeprep.model import conversions
from pipeprep.model.arrays import Array
from pipeprep.model.errors import DataError, Fault
from pipeprep.model.wording import counted, listed
from pipeprep.packing.output.write import Written, WrittenOutput
from pipeprep.packing.plan.existing import (
    refuse_lost_rows,
    refuse_redrawn_folds,
)
from pipeprep.packing.plan.planning import OutputPlan, Plan
from pipeprep.packing.plan.provisional import ProvisionalFolds
from pipeprep.packing.plan.reuse import RowPlaces
from pipeprep.packing.settle.folds import divided_by, gather_signatures, rarest_classes
from pipeprep.packing.settle.row_checks import check_rows
from pipeprep.store.contents import Contents
from pipeprep.store.duplicates import blank_rows, near_duplicates, read_images
from pipeprep.store.formats.contract import Layout
from pipeprep.store.manifest import same_to_a_reader
from pipeprep.tables.folds.drawing import UNASSIGNED, draw_folds, settle_folds
from pipeprep.tables.folds.groups import equal_pairs
from pipeprep.tables.folds.strata import strata_of


@dataclass(frozen=True)
class Settled:
    plan: OutputPlan
    rows: Array  # the planned rows that it holds
    contents: Contents  # with each payload placed as its donor has it
    row_places: RowPlaces
    layout: Layout
    decoded: int

    @cached_property
    def up_to_date(self) -> bool:
        return self.plan.is_whole and self.is_as_before()

    def is_as_before(self) -> bool:
        """Whether a reader would find what the existing output had, damage aside."""
        old, new = self.plan.existing.contents, self.plan.output.format.as_recorded(self.contents)
        return old is not None and same_to_a_reader(new, old)

    def image(self, row: int) -> Array:
        donor = self.row_places.donors[self.row_places.donor_of[self.rows[row]]]
        (pixels,) = read_images(donor.part_path, self.contents.schema[0], self.contents.rows[[row]])
        return pixels


def settle(plan: Plan, written: Written) -> list[Settled]:
    _refuse_faults(plan, written)
    outputs = [
        _without_skipped(plan, planned, own, written.hashes)
        for planned, own in zip(plan.outputs, written.outputs, strict=True)
    ]
    for one in outputs:
        check_rows(plan, one.plan, one.contents, one.row_places)
    final_folds = {
        provisional: _final_folds(plan, provisional, outputs)
        for provisional in dict.fromkeys(planned.folds for planned in plan.outputs)
        if provisional
    }
    outputs = [_with_folds(one, final_folds) for one in outputs]
    if not plan.job.settings.overwrite:
        for one in outputs:
            refuse_redrawn_folds(one.plan.existing, one.contents)
    return outputs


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
    raise DataError(
        f"{len(causes):,} of {counted(total, 'image')} cannot be used; "
        f"{listed(output.label for output in plan.job.outputs)} {plan.job.format.unfinished}",
        [Fault(plan.sources.images.name_of(row), causes[row]) for row in sorted(causes)],
        advice if good else "",
        # If none is good, the cause is nearly always one missing option, so a few examples do.
        shown=None if good else 10,
    )


def _without_skipped(plan: Plan, planned: OutputPlan, own: WrittenOutput, hashes: Array) -> Settled:
    contents, images, row_places = planned.contents, plan.sources.images, own.row_places
    rows = np.flatnonzero(row_places.present)
    index = row_places.index(rows, len(contents.schema))
    contents = replace(
        contents,
        labels=contents.labels.take(rows) if own.faults else contents.labels,
        index=index,
        source_bytes=int(plan.sources.sizes[rows].sum()),
        skipped=contents.skipped
        + [Fault(images.id_of(row), own.faults[row]) for row in sorted(own.faults)],
        libraries=_libraries(planned, row_places, index),
        left_out=np.union1d(contents.left_out, hashes[list(own.faults), 0]),
    )
    if own.faults and not plan.job.settings.overwrite:
        refuse_lost_rows(planned.existing, contents.labels)
    if planned.folds and planned.wants_signatures:
        has_only_old_rows = planned.is_whole and not row_places.donor_of[rows].any()
        needed = planned.folds.has_new(rows) or not has_only_old_rows
        signatures = gather_signatures(planned.existing, contents, row_places, needed)
        contents = replace(contents, signatures=signatures)
    return Settled(planned, rows, contents, row_places, planned.layout, own.decoded)


def _libraries(planned: OutputPlan, row_places: RowPlaces, index: Array) -> dict[str, str]:
    """Every version that made any of the rows, so that --overwrite knows to make old rows again."""
    today, old = versions_for(conversions.union(index["conversions"])), planned.existing.contents
    keeps_old_rows = (row_places.donor_of == 0).any() and not row_places.donors[0].draft
    if not (old and keeps_old_rows):
        return today
    # Where the old rows do not name a decoder's library, they owe nothing to it.
    optional = {name: today[name] for name in today if name not in planned.contents.libraries}
    earlier = optional | old.libraries
    return {
        name: " and ".join(sorted({*str(earlier.get(name, "none")).split(" and "), version}))
        for name, version in today.items()
    }


def _final_folds(plan: Plan, provisional: ProvisionalFolds, outputs: Sequence[Settled]) -> Array:
    """A fold for every planned row, even a skipped one."""
    outputs = [one for one in outputs if one.plan.folds is provisional]
    made = np.zeros(len(plan.sources), bool)
    for one in outputs:
        made[one.rows] = True
    rows, position = np.flatnonzero(made), np.cumsum(made) - 1
    labels = plan.sources.images.labels if made.all() else plan.sources.images.labels.take(rows)
    spec, groups, kept = provisional.spec, provisional.groups[rows], provisional.kept[rows]
    drawn, strata = provisional.folds[rows], strata_of(labels, spec)
    copies, look_alikes, blank = [], [], made.copy()
    for one in outputs:
        checksums = one.contents.rows["checksum"]
        blank[one.rows] &= blank_rows(checksums, one.image, provisional.kept[one.rows], spec.count)
        copies.append(one.rows[equal_pairs(one.contents.rows["source"])])
        look_alikes.append(one.rows[equal_pairs(checksums)])
    if provisional.has_new(rows):
        # Signatures and classes hardly differ between sizes, and the largest shows them best.
        largest = max(outputs, key=lambda one: one.contents.typical_row_bytes)
        if largest.contents.signatures is not None:
            look_alikes.append(
                largest.rows[near_duplicates(largest.contents.signatures, largest.image)]
            )
        if not spec.stratify and (found := rarest_classes(largest.contents, largest.row_places)):
            classes = np.full((len(found), len(made)), -1)
            classes[:, largest.rows] = found
            strata = divided_by(strata, list(classes[:, rows]))
            drawn = draw_folds(labels.ids, strata, groups, spec, kept)
    links = np.concatenate(copies), np.concatenate(look_alikes)
    pairs = [position[one[~blank[one].any(axis=1)]] for one in links]
    folds = provisional.folds.copy()
    if not made.all():
        # A skipped row keeps a place in the shards of its fold. So that fold must not depend on
        # which sizes an interrupted run had finished.
        planned, none_kept = plan.sources.images.labels, np.full(len(made), UNASSIGNED)
        folds = draw_folds(
            planned.ids, strata_of(planned, spec), provisional.groups, spec, none_kept
        )
    folds[rows] = settle_folds(labels.ids, strata, groups, spec, kept, drawn, *pairs)
    return folds


def _with_folds(settled: Settled, final_folds: dict[ProvisionalFolds, Array]) -> Settled:
    planned, provisional = settled.plan, settled.plan.folds
    if provisional is None or np.array_equal(final_folds[provisional], provisional.folds):
        return settled
    folds = final_folds[provisional]
    # In TFRecords the fold picks the shard, so the rows get a new layout.
    layout = planned.output.format.layout(provisional.added_to(planned.contents, folds))
    contents = provisional.added_to(settled.contents, folds[settled.rows])
    return replace(settled, contents=contents, layout=layout)
