"""The folds that a plan starts with: those that rows have already, and a draw for the new rows.

All sizes of a job have the same folds, so each output also takes the folds of its other sizes.
"""

import glob
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pipeprep.build.existing import Existing
from pipeprep.build.job import Job
from pipeprep.model.arrays import Array, locate
from pipeprep.model.errors import DataError, StoreError, UsageError
from pipeprep.model.labels import FOLD, Labels, named_column
from pipeprep.model.recipe import Steps
from pipeprep.model.wording import listed, printable
from pipeprep.store.contents import Contents
from pipeprep.store.manifest import COLUMN_PREFIX
from pipeprep.store.opening import open_whole
from pipeprep.tables.folds import UNASSIGNED, FoldSpec, draw_folds
from pipeprep.tables.groups import blank_groups, group_numbers


@dataclass(frozen=True, eq=False)
class ProvisionalFolds:
    """Outputs that are to have the same folds share one of these."""

    spec: FoldSpec
    links_near_duplicates: bool
    groups: Array
    kept: Array  # UNASSIGNED for a new row
    folds: Array

    def added_to(self, contents: Contents, folds: Array) -> Contents:
        labels = replace(contents.labels, columns=contents.labels.columns | {FOLD: folds})
        return replace(contents, labels=labels, folds=vars(self.spec))


def provisional_folds(
    job: Job, labels: Labels, existing: Sequence[Existing], steps: Steps
) -> Sequence[ProvisionalFolds | None]:
    """For each output."""
    spec = _spec(job, labels)
    if spec is None:
        return [None] * len(existing)
    none_kept = np.full(len(labels), UNASSIGNED)
    kept = [none_kept] * len(existing)
    if not job.settings.overwrite:
        kept = [
            _folds_in(old.contents, spec, labels) if _has_folds(old) else none_kept
            for old in existing
        ]
        if not any(old.present for old in existing):
            kept[0] = next(_folds_of_other_sizes(job, spec, labels, steps), none_kept)
    # Rows keep their folds even in sizes that were packed apart and disagree.
    pools, pool_of = [none_kept], []
    for own in kept:
        number = next((k for k, pool in enumerate(pools) if _agree(pool, own)), len(pools))
        pools[number : number + 1] = [np.max([own, *pools[number : number + 1]], axis=0)]
        pool_of.append(number)
    groups, near = group_numbers(labels, spec.group), job.table.duplicates != "exact"
    drawn = [
        ProvisionalFolds(spec, near, groups, pool, draw_folds(labels, groups, spec, pool))
        for pool in pools
    ]
    return [drawn[number] for number in pool_of]


def fold_notes(
    labels: Labels, existing: Sequence[Existing], folds: Sequence[ProvisionalFolds | None]
) -> list[str]:
    notes = []
    if folds[0] and (group := folds[0].spec.group) and (count := blank_groups(labels, group).sum()):
        notes.append(
            f"{printable(group)} is blank in {count:,} of {len(labels):,} rows; "
            "each is its own group."
        )
    if len(set(folds)) > 1:
        notes.append(
            f"{listed(old.output.label for old in existing)} were packed with different folds, "
            "which they keep. --overwrite draws one set for all."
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
    group = table.group and named_column(table.group, labels.columns, "--group")
    if group and blank_groups(labels, group).all():
        raise DataError(f"--group {printable(group)}: the column is blank in every row")
    return FoldSpec(table.folds, group, table.seed)


def _has_folds(old: Existing) -> bool:
    return old.has_intact("ids", COLUMN_PREFIX + FOLD)


def _folds_in(old: Contents | None, spec: FoldSpec, labels: Labels) -> Array:
    """The folds that `old` has for the planned rows, if it drew them in the same way."""
    if old is None or old.folds != vars(spec) or old.labels.folds is None:
        return np.full(len(labels), UNASSIGNED)
    found = locate(labels.ids, old.labels.ids)
    return np.where(found >= 0, old.labels.folds[found], UNASSIGNED)


def _agree(first: Array, second: Array) -> bool:
    return bool(((first == second) | (np.minimum(first, second) == UNASSIGNED)).all())


def _folds_of_other_sizes(
    job: Job, spec: FoldSpec, labels: Labels, steps: Steps
) -> Iterator[Array]:
    """From stores that fit the output's {size} pattern, and are this job's at another size."""
    if "{size}" not in job.template:
        return
    pieces = job.template.split("{size}")
    for path in sorted(glob.glob("[0-9]*".join(map(glob.escape, pieces)))):
        with suppress(StoreError):
            other = open_whole(Path(path)).contents
            resized = (*other.steps[:-1], replace(other.recipe, size=steps[-1].size))
            kept = _folds_in(other, spec, labels)
            if resized == steps and np.count_nonzero(kept != UNASSIGNED) == len(other):
                yield kept
