"""What the folds are balanced by: for each row, a stratum in each of one or more columns.

Each column is balanced by itself. Their combinations would be too rare to be spread evenly.
"""

import numpy as np

from pipeprep.model.arrays import Array, blanks, is_text, texts
from pipeprep.model.errors import DataError, Fault
from pipeprep.model.labels import Labels
from pipeprep.model.wording import printable
from pipeprep.tables.folds.drawing import FoldSpec

_REAL_BINS = 10
_MOST_COLUMNS = 32
_NUMERALS = "+-.0123456789"


def strata_of(labels: Labels, spec: FoldSpec) -> Array:
    """(N, columns) of integers."""
    target = set(labels.target.columns if labels.target else ())
    columns, strata = spec.stratify, []
    # The target's cells may be lists, which only the targets take apart.
    if not columns or target.issubset(columns):
        strata = _of_targets(labels, spec.count)
        columns = tuple(name for name in columns if name not in target)
    for name in columns:
        strata += _of_column(labels.columns[name], spec.count)
    return np.column_stack(strata or [np.zeros(len(labels), np.int64)])


def refuse_unrepeated_strata(labels: Labels, spec: FoldSpec) -> None:
    """Such text is names, or numbers with a stray word among them, and would balance nothing."""
    for name in spec.stratify:
        cells = labels.columns[name]
        if not is_text(cells) or (labels.target and name in labels.target.columns):
            continue
        rows = np.flatnonzero(~blanks(cells))
        if 4 * len(np.unique(cells[rows])) > 3 * len(rows):
            written = zip(texts(labels.ids[rows]), texts(cells[rows]), strict=True)
            raise DataError(
                f"--stratify {printable(name)}: it is text that hardly repeats",
                [Fault(row, f"has {cell!r}") for row, cell in written if cell.strip(_NUMERALS)],
                "Name a column of classes, or of numbers alone.",
            )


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
    deciles, known = np.full(len(cells), -1), ~np.isnan(cells)
    deciles[known] = _deciles(cells[known], count)
    return [classes, deciles] if _repeat(classes[known]) else [deciles]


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
