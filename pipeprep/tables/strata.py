"""What the folds are balanced by: for each row, a stratum in each of one or more columns.

Each column is balanced by itself. Their combinations would be too rare to be spread evenly.
"""

import numpy as np

from pipeprep.model.arrays import Array, is_text
from pipeprep.model.labels import Labels
from pipeprep.tables.folds import FoldSpec

_REAL_BINS = 10
_MOST_COLUMNS = 32


def strata_of(labels: Labels, spec: FoldSpec) -> Array:
    """(N, columns) of integers."""
    own = labels.target.columns if labels.target else []
    strata = []
    # The target's cells may be lists, which only the targets take apart.
    if names_target := set(own) <= set(spec.stratify or own):
        strata += _of_targets(labels, spec.count)
    for name in spec.stratify:
        if not (names_target and name in own):
            strata += _of_column(labels.columns[name], spec.count)
    return np.column_stack(strata or [np.zeros(len(labels), np.int64)])


def _of_targets(labels: Labels, count: int) -> list[Array]:
    """Each row's class, its rarest label, or its value's decile."""
    if labels.target is None or labels.targets is None:
        return []
    classes = labels.class_of_rows()
    if classes is not None and (labels.targets.ndim == 2 or _repeat(classes)):
        return [classes]
    columns = np.asarray(labels.targets).reshape(len(labels), -1).T
    if labels.target.kind == "columns":
        return [one for column in columns[:_MOST_COLUMNS] for one in _of_column(column, count)]
    return [_deciles(columns[0], count)]


def _of_column(cells: Array, count: int) -> list[Array]:
    """Numbers that repeat may be classes or quantities, and are balanced as both."""
    classes = np.unique(cells, return_inverse=True)[1]
    if is_text(cells) or classes.max() < _REAL_BINS:
        return [classes]
    deciles = np.where(np.isnan(cells), -1, _deciles(cells, count))
    return [classes, deciles] if _repeat(classes) else [deciles]


def _repeat(values: Array) -> bool:
    """Numbers that seldom do are quantities."""
    return 2 * len(np.unique(values)) <= len(values)


def _deciles(values: Array, count: int) -> Array:
    _, value_of_row, repeats = np.unique(values, return_inverse=True, return_counts=True)
    # Equal values share the rank in their middle, so a very common one has a bin to itself.
    ranks = np.cumsum(repeats) - (repeats + 1) // 2
    bins = max(1, min(_REAL_BINS, len(values) // count))
    deciles: Array = ranks[value_of_row] * bins // len(values)
    return deciles
