"""Step 4: what each output will finally hold.

Only now is it known which rows are skipped and which are duplicates. The folds are fixed here, once
for all sizes. Nothing is written.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pipeprep.fields import kind_of, record_features
from pipeprep.imaging.libraries import versions_for
from pipeprep.imaging.signature import SIGNATURE_BYTES
from pipeprep.model import conversions
from pipeprep.model.arrays import Array, locate
from pipeprep.model.errors import DataError, Fault
from pipeprep.model.labels import Labels
from pipeprep.model.multi_hot import MultiHot
from pipeprep.model.wording import counted, listed
from pipeprep.packing.output.draft import Draft, signature_journal
from pipeprep.packing.output.write import Written, WrittenOutput
from pipeprep.packing.plan.existing import (
    Existing,
    refuse_lost_rows,
    refuse_redrawn_folds,
)
from pipeprep.packing.plan.planning import OutputPlan, Plan
from pipeprep.packing.plan.provisional import ProvisionalFolds
from pipeprep.packing.plan.reuse import RowPlaces
from pipeprep.packing.settle.row_checks import check_rows
from pipeprep.store.contents import Contents
from pipeprep.store.duplicates import (
    blank_rows,
    near_duplicates,
    read_images,
    signatures_from_payloads,
)
from pipeprep.store.formats.contract import Layout
from pipeprep.store.manifest import same_to_a_reader
from pipeprep.store.payloads import read_values
from pipeprep.tables.catalog import Catalog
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
    settings, images = plan.job.settings, plan.scan.images
    causes = {row: cause for output in written.outputs for row, cause in output.faults.items()}
    causes = _once_a_file(images, causes)
    total = len(images.labels.by_file())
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
        [Fault(images.name_of(row), cause) for row, cause in causes.items()],
        advice if good else "",
        # If none is good, the cause is nearly always one missing option, so a few examples do.
        shown=None if good else 10,
    )


def _once_a_file(images: Catalog, causes: dict[int, str]) -> dict[int, str]:
    """In the order of the rows."""
    rows = {images.id_of(row): row for row in sorted(causes)}
    return {row: causes[row] for row in rows.values()}


def _without_skipped(plan: Plan, planned: OutputPlan, own: WrittenOutput, hashes: Array) -> Settled:
    contents, images, row_places = planned.contents, plan.scan.images, own.row_places
    rows = np.flatnonzero(row_places.present)
    index = row_places.index(rows, len(contents.schema))
    contents = replace(
        contents,
        labels=contents.labels.take(rows) if own.faults else contents.labels,
        index=index,
        source_bytes=int(plan.scan.sizes[rows].sum()),
        skipped=contents.skipped
        + [Fault(images.id_of(row), own.faults[row]) for row in _once_a_file(images, own.faults)],
        libraries=_libraries(planned, row_places, index),
        left_out=np.union1d(contents.left_out, hashes[list(own.faults), 0]),
    )
    if contents.skipped and not plan.job.settings.overwrite:
        refuse_lost_rows(planned.existing, contents.labels)
    if planned.folds and planned.wants_signatures:
        has_only_old_rows = planned.is_whole and not row_places.donor_of[rows].any()
        needed = planned.folds.has_new(rows) or not has_only_old_rows
        signatures = _gather_signatures(planned.existing, contents, row_places, needed)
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
    made = np.zeros(len(plan.scan), bool)
    for one in outputs:
        made[one.rows] = True
    rows, position = np.flatnonzero(made), np.cumsum(made) - 1
    labels = plan.scan.images.labels if made.all() else plan.scan.images.labels.take(rows)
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
        if not spec.stratify and (found := _rarest_classes(largest.contents, largest.row_places)):
            classes = np.full((len(found), len(made)), -1)
            classes[:, largest.rows] = found
            strata = _divided_by(strata, list(classes[:, rows]))
            drawn = draw_folds(labels.ids, strata, groups, spec, kept)
    links = np.concatenate(copies), np.concatenate(look_alikes)
    pairs = [position[one[~blank[one].any(axis=1)]] for one in links]
    folds = provisional.folds.copy()
    if not made.all():
        # A skipped row keeps a place in the shards of its fold. So that fold must not depend on
        # which sizes an interrupted run had finished.
        planned, none_kept = plan.scan.images.labels, np.full(len(made), UNASSIGNED)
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
    layout = planned.output.format.layout(
        provisional.added_to(planned.contents, folds), record_features
    )
    contents = provisional.added_to(settled.contents, folds[settled.rows])
    return replace(settled, contents=contents, layout=layout)


def _gather_signatures(
    existing: Existing, contents: Contents, row_places: RowPlaces, needed: bool
) -> Array | None:
    """From the journals and the old store. Any others come from the stored pixels, if `needed`."""
    workspace, old = existing.output.workspace, existing.contents
    pieces = [piece.folder for draft in Draft.all_in(workspace) for piece in draft.pieces()]
    noted = np.concatenate([signature_journal(folder).read() for folder in (workspace, *pieces)])
    known = [(noted["checksum"], noted["signature"])]
    if old and old.signatures is not None and existing.has_intact("rows", "signatures"):
        known.insert(0, (old.rows["checksum"], old.signatures))
    signatures = np.zeros((len(contents), SIGNATURE_BYTES), np.uint8)
    lacking = np.ones(len(contents), bool)
    for checksums, values in known:
        places = locate(contents.rows["checksum"], checksums)
        found = places >= 0
        signatures[found] = values[places[found]]
        lacking[found] = False
    if lacking.any() and not needed:
        return None
    for number, donor in enumerate(row_places.donors):
        theirs = lacking & (row_places.donor_of[row_places.present] == number)
        entries = contents.rows[theirs]
        signatures[theirs] = signatures_from_payloads(donor.part_path, contents.schema[0], entries)
    return signatures


def _rarest_classes(contents: Contents, row_places: RowPlaces) -> list[Array]:
    """For each field that holds classes, the rarest one in each row, or -1."""
    numbers = [k for k, field in enumerate(contents.schema) if kind_of(field).has_classes]
    return [_rarest(number, contents, row_places) for number in numbers]


def _rarest(number: int, contents: Contents, row_places: RowPlaces) -> Array:
    field, entries = contents.schema[number], contents.index[:, number]
    donor_of = row_places.donor_of[row_places.present]
    present = [np.zeros(0, np.int64)] * len(contents)
    for place, donor in enumerate(row_places.donors):
        theirs = np.flatnonzero(donor_of == place)
        # The commit reports a damaged one.
        for position, values in read_values(donor.part_path, field, entries[theirs]):
            present[theirs[position]] = kind_of(field).classes_in(field, values)
    indices = np.concatenate(present)
    sets = MultiHot(indices, np.cumsum([0, *map(len, present)]), int(indices.max(initial=0)) + 1)
    return np.asarray(Labels(contents.labels.ids, targets=sets).class_of_rows())


def _divided_by(strata: Array, classes: Sequence[Array]) -> Array:
    """The strata, with those of the first column divided further by these classes."""
    lines = np.column_stack([strata[:, 0], *classes])
    finer = np.unique(lines, axis=0, return_inverse=True)[1].ravel()
    return np.column_stack([finer, strata[:, 1:]])
