"""The folds that a plan starts with: those that rows have already, and a draw for the new rows.

All sizes of a job have the same folds, so each output also takes the folds of its other sizes.
"""

import glob
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pipeprep.model.arrays import Array, locate
from pipeprep.model.errors import DataError, StoreError, UsageError
from pipeprep.model.labels import FOLD, Labels
from pipeprep.model.wording import listed, printable
from pipeprep.packing.job import Job
from pipeprep.packing.plan.existing import Existing
from pipeprep.packing.plan.series import joined_by_series
from pipeprep.store.contents import Contents
from pipeprep.store.manifest import COLUMN_PREFIX
from pipeprep.store.opening import open_whole
from pipeprep.tables.folds.drawing import UNASSIGNED, FoldSpec, draw_folds
from pipeprep.tables.folds.groups import blank_groups, group_numbers, refuse_ungrouped_patients
from pipeprep.tables.folds.strata import refuse_unrepeated_strata, strata_of


@dataclass(frozen=True, eq=False)
class ProvisionalFolds:
    """Outputs that are to have the same folds share one of these."""

    spec: FoldSpec
    links_near_duplicates: bool
    groups: Array
    kept: Array  # UNASSIGNED for a new row
    folds: Array

    def has_new(self, rows: Array) -> bool:
        """Whether any of these rows gets its fold in this build."""
        return bool((self.kept[rows] == UNASSIGNED).any())

    def added_to(self, contents: Contents, folds: Array) -> Contents:
        labels = replace(contents.labels, columns=contents.labels.columns | {FOLD: folds})
        return replace(contents, labels=labels, folds=self.spec.to_json())


def provisional_folds(
    job: Job, labels: Labels, existing: Sequence[Existing]
) -> Sequence[ProvisionalFolds | None]:
    """For each output."""
    spec = _spec(job, labels)
    if spec is None:
        return [None] * len(existing)
    none_kept = np.full(len(labels), UNASSIGNED)
    # A pool is the folds of sizes that agree. Sizes that were packed apart may not, and then each
    # keeps its own.
    pools, pool_of = [none_kept], []
    for old in existing:
        keeps_folds = not job.settings.overwrite and old.has_intact("ids", COLUMN_PREFIX + FOLD)
        own = _folds_in(old.contents, spec, labels) if keeps_folds else none_kept
        number = next((k for k, pool in enumerate(pools) if _agree(pool, own)), len(pools))
        if number == len(pools):
            pools.append(none_kept)
        pools[number] = np.maximum(pools[number], own)
        pool_of.append(number)
    redraws = job.settings.overwrite and any(old.present for old in existing)
    if not redraws:
        for other in _other_sizes(job, spec, labels).values():
            pools = [np.maximum(pool, other) if _agree(pool, other) else pool for pool in pools]
    groups, near = group_numbers(labels, *spec.groups), job.table.duplicates != "exact"
    strata = strata_of(labels, spec)
    drawn = []
    for pool in pools:
        own = groups if job.table.group else joined_by_series(groups, labels, pool, spec.count)
        folds = draw_folds(labels.ids, strata, own, spec, pool)
        drawn.append(ProvisionalFolds(spec, near, own, pool, folds))
    return [drawn[number] for number in pool_of]


def fold_notes(job: Job, labels: Labels, folds: Sequence[ProvisionalFolds | None]) -> list[str]:
    if folds[0] is None:
        return []
    spec, notes = folds[0].spec, []
    for name in spec.groups:
        if count := blank_groups(labels, name).sum():
            notes.append(
                f"{printable(name)} is blank in {count:,} of {len(labels):,} rows; "
                "it groups those with no other."
            )
    sizes = {output.label: own.kept for output, own in zip(job.outputs, folds, strict=True) if own}
    others = _other_sizes(job, spec, labels)
    taken_over = all(
        ((own == other) | (other == UNASSIGNED)).all()
        for own in sizes.values()
        for other in others.values()
    )
    if len(set(folds)) > 1 or not taken_over:
        notes.append(
            f"{listed([*sizes, *others])} were packed apart, and may have different folds. For one "
            "set, name every size and add --overwrite."
        )
    return notes


def _spec(job: Job, labels: Labels) -> FoldSpec | None:
    table = job.table
    if not table.folds:
        return None
    if labels.folds is not None:
        raise UsageError(
            "the table has a fold column already; drop --folds to use it, or rename it"
        )
    refuse_ungrouped_patients(labels, table)
    spec = FoldSpec.asked(table.folds, table, labels)
    for option, names in (("--group", spec.groups), ("--stratify", spec.stratify)):
        for name in names:
            if blank_groups(labels, name).all():
                raise DataError(f"{option} {printable(name)}: the column is blank in every row")
    refuse_unrepeated_strata(labels.by_file(), spec)
    return spec


def _folds_in(old: Contents | None, spec: FoldSpec, labels: Labels) -> Array:
    """The folds that `old` has for the planned rows, if it drew them in the same way."""
    if not (old and old.folds) or FoldSpec.from_json(old.folds) != spec or old.labels.folds is None:
        return np.full(len(labels), UNASSIGNED)
    found = locate(labels.originals, old.labels.originals)
    return np.where(found >= 0, old.labels.folds[found], UNASSIGNED)


def _agree(first: Array, second: Array) -> bool:
    return bool(((first == second) | (np.minimum(first, second) == UNASSIGNED)).all())


def _other_sizes(job: Job, spec: FoldSpec, labels: Labels) -> dict[str, Array]:
    """The folds of this job's rows in the stores that fit its {size} pattern and that it leaves."""
    if "{size}" not in job.template:
        return {}
    found, own = {}, [output.path for output in job.outputs]
    for path in sorted(glob.glob("[0-9]*".join(map(glob.escape, job.template.split("{size}"))))):
        if Path(os.path.realpath(path)) not in own:
            with suppress(StoreError):
                other = open_whole(Path(path)).contents
                kept = _folds_in(other, spec, labels)
                if np.count_nonzero(kept != UNASSIGNED) == len(other):
                    found[path] = kept
    return found
