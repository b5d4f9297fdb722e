"""Faults that no single row shows, looked for once all of an output's rows are made."""

from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np

from pipeprep.fields.source import UNNAMED, TriedRows
from pipeprep.imaging.values import MISSED_VALUES
from pipeprep.model import conversions
from pipeprep.model.arrays import Array
from pipeprep.model.errors import DataError, Fault
from pipeprep.model.labels import Labels
from pipeprep.model.wording import counted, listed, plural
from pipeprep.packing.plan.planning import OutputPlan, Plan
from pipeprep.packing.plan.reuse import RowPlaces
from pipeprep.store.contents import Contents
from pipeprep.tables.catalog import Catalog

ClassesOfRow = Callable[[int], set[str]]


def check_rows(plan: Plan, planned: OutputPlan, contents: Contents, row_places: RowPlaces) -> None:
    """`contents` has the rows that were not skipped. Raises DataError."""
    scan, kept = plan.scan, np.flatnonzero(row_places.present)
    old = None if plan.job.settings.overwrite else planned.existing.contents
    is_new = np.ones(len(kept), bool)
    if old and row_places.donors and not row_places.donors[0].draft:
        is_new = row_places.donor_of[kept] != 0
    # Those that the existing output lacks already are no loss to it.
    faults = {fault.name: fault for fault in contents.skipped}
    before = {fault.name for fault in old.skipped} if old else set()
    ids = {row: scan.images.id_of(row) for row in np.flatnonzero(~row_places.present).tolist()}
    skipped = {row: faults[name] for row, name in ids.items() if name not in before}

    if skipped and (targets_of := _target_classes(scan.images.labels)):
        _refuse_lost_classes("target", targets_of, kept, skipped)
    found = contents.index["conversions"]
    if scan.parts is not None:  # The other checks are of files, so like rows of one count once.
        files = scan.parts["file"]
        keys = np.column_stack([files[kept], found])
        firsts = np.sort(np.unique(keys, axis=0, return_index=True)[1])
        kept, found, is_new = kept[firsts], found[firsts], is_new[firsts]
        skipped = {row: skipped[row] for row in {files[row]: row for row in skipped}.values()}
    if plan.source.holds_originals:  # A store's rows have been judged, perhaps beside others.
        refuse_blank_series(scan.images, kept, found[:, 0], is_new)
    # Counted from the end, since the image may take several fields.
    for number, kind in enumerate(scan.kinds, -len(scan.kinds)):
        own = scan.catalogs[number]
        kind.check(TriedRows(own, kept, found[:, number], is_new, skipped))
        if skipped:
            classes_of = partial(kind.classes_of, own)
            _refuse_only_empty(kind.name, classes_of, kept, skipped)
            _refuse_lost_classes(kind.name, classes_of, kept, skipped)


def _target_classes(labels: Labels) -> ClassesOfRow | None:
    if labels.target is None or not (names := labels.target.classes):
        return None
    if labels.target.kind == "class":
        return lambda row: {labels.name_of_target(row)}
    if (sets := labels.label_sets()) is None:
        return None
    return lambda row: {names[k] for k in sets.indices[sets.starts[row] : sets.starts[row + 1]]}


def _refuse_only_empty(
    noun: str, classes_of: ClassesOfRow, kept: Array, skipped: dict[int, Fault]
) -> None:
    if any(map(classes_of, kept.tolist())):
        return
    if faults := [fault for row, fault in skipped.items() if classes_of(row)]:
        raise DataError(
            f"--skip-bad would leave only the empty {plural(noun)}", faults, "Correct these."
        )


def _refuse_lost_classes(
    noun: str, classes_of: ClassesOfRow, kept: Array, skipped: dict[int, Fault]
) -> None:
    """The kept rows are looked at only until every class of the skipped ones has turned up."""
    of_skipped = {row: classes_of(row) - {UNNAMED} for row in skipped}
    lost = Counter(name for names in of_skipped.values() for name in names)
    rows_with = lost.copy()
    for row in kept.tolist():
        if not lost:
            return
        rows_with.update(names := classes_of(row) - {UNNAMED})
        for name in names:
            del lost[name]
    # Where most rows have a class of their own, any skipped row takes one along.
    is_usual = 2 * list(rows_with.values()).count(1) > len(kept) + len(skipped)
    if gone := {name for name, count in lost.items() if count > 1 or not is_usual}:
        raise DataError(
            f"--skip-bad would leave out every image of {counted(len(gone), 'class', 'classes')} "
            f"of the {noun}: {listed(sorted(gone))}",
            dict.fromkeys(fault for row, fault in skipped.items() if of_skipped[row] & gone),
            "Correct these. To do without the class, take its images out of the source or table.",
        )


def refuse_blank_series(images: Catalog, rows: Array, bits: Array, is_new: Array) -> None:
    """`bits` are the conversions of these rows. --skip-bad does not apply: they may be sound."""
    is_blank, series = bits & conversions.NEARLY_BLANK != 0, bits >> conversions.SERIES_SHIFT
    shown = series[~is_blank & (series != 0)]
    if len(missed := rows[is_new & is_blank & ~np.isin(series, shown)]):
        raise DataError(
            f"{counted(len(missed), 'DICOM image')} would be nearly blank, with no other slice "
            "to show that the window is right",
            [Fault(images.name_of(row), MISSED_VALUES) for row in missed],
            "If they are not wanted, take them out of the source or the table.",
            shown=10,
        )
