"""`store.stack`: which rows make each stack, in which order, and the labels that they share."""

from collections.abc import Sequence

import numpy as np

from pipeprep.files.listing import natural_order
from pipeprep.model import conversions, limits
from pipeprep.model.arrays import Array, blanks, is_text, readable, text_array, texts
from pipeprep.model.errors import Fault, UsageError
from pipeprep.model.labels import Labels, find_column, named_column
from pipeprep.model.series import POSITION, SERIES
from pipeprep.model.wording import counted, listed, printable
from pipeprep.reader.batches.arguments import check_whole
from pipeprep.tables.folds.groups import blank_groups


def stacked(
    labels: Labels, by: str | Sequence[str], count: int, order: str | None, done: Array
) -> tuple[Array, Labels]:
    """The (N, count) positions of each stack's rows, and its labels.

    `done` has the conversions of each row. Stacks come in the order of their first rows.
    """
    count = check_whole("count", count, 1)
    given = list(by) if isinstance(by, list | tuple) and by else [by]
    names = [named_column(str(name), labels.columns, "stack") for name in given]
    for name in names:
        _refuse(labels, blank_groups(labels, name), f"no {printable(name)}", "Use subset first.")
    ids = _ids(labels, names)
    _, firsts, stack_of_row = np.unique(ids, return_index=True, return_inverse=True)
    if len(firsts) * count > limits.EPOCH_ROWS:
        raise UsageError(f"stacks may have {limits.EPOCH_ROWS:,} images in all; lower the count")
    leaders = firsts[stack_of_row]
    if labels.targets is not None:
        targets = np.asarray(labels.targets)
        _refuse_differing(
            ids,
            (targets != targets[leaders]).any(axis=tuple(range(1, targets.ndim))),
            "the target differs",
            "Give each image its stack's target with with_targets(array), or drop them all: "
            "with_targets(None).",
        )
    _refuse_two_folds(labels, names)
    in_order = np.lexsort((_places(labels, order, done, ids, leaders), leaders))
    firsts, starts, lengths = np.unique(leaders[in_order], return_index=True, return_counts=True)
    shares = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
    picked = starts[:, None] + np.round(shares * (lengths[:, None] - 1)).astype(np.int64)
    shared = {
        name: cells for name, cells in labels.columns.items() if not _differ(cells, leaders).any()
    }
    own = Labels(ids, shared, None, labels.target, labels.targets, labels.categories)
    return in_order[picked], own.take(firsts)


def refuse_split_stacks(view: Labels, whole: Labels, rows: Array, by: str | Sequence[str]) -> None:
    """A view from `split` has one side of a stack only, so the store of its `rows` counts too."""
    names = [name for one in np.atleast_1d(by) if (name := find_column(str(one), whole.columns))]
    if len(names) < np.size(by) or view.folds is None or whole.folds is None:
        return
    # Folds that `with_columns` has replaced no longer count.
    if readable(view.folds).tolist() == readable(whole.folds[rows]).tolist():
        ids = _ids(whole, names)
        _refuse_two_folds(whole.take(np.flatnonzero(np.isin(ids, ids[rows]))), names)


def _ids(labels: Labels, names: list[str]) -> Array:
    """That of each row's stack: its values of these columns, with slashes between them."""
    columns = [labels.columns[name] for name in names]
    words = [
        texts(cells) if is_text(cells) else [str(n).removesuffix(".0") for n in cells.tolist()]
        for cells in columns
    ]
    return text_array(list(map("/".join, zip(*words, strict=True))))


def _places(labels: Labels, order: str | None, done: Array, ids: Array, leaders: Array) -> Array:
    """Numbers that put the rows of each stack in order."""
    name = "id"
    if order is not None:
        name = named_column(str(order), labels.columns, "order=")
        cells = labels.columns[name]
        _refuse(labels, blanks(cells), f"no {printable(name)} to order by", "Use subset first.")
    elif (done & conversions.DICOM).any() or POSITION in labels.columns:
        name, cells = POSITION, labels.columns.get(POSITION, np.full(len(labels), np.nan))
        other = "Give order= with a column of your own, as from with_columns(name=store.ids)."
        _refuse(labels, blanks(cells), "no DICOM position in the store", other)
        advice = f'Stack by "{SERIES}", or keep one series of each with subset. {other}'
        series = labels.columns[SERIES]
        _refuse_differing(ids, _differ(series, leaders), "the DICOM series differs", advice)
    else:
        cells = labels.ids
    places = _as_numbers(cells)
    in_order = np.lexsort((places, leaders))
    tied = np.zeros(len(labels), bool)
    tied[in_order[1:]] = (np.diff(places[in_order]) == 0) & (np.diff(leaders[in_order]) == 0)
    advice = "Stack by more columns, as in stack([a, b], ...), or give another order=."
    _refuse_differing(ids, tied, f"two images have the same {printable(name)}", advice)
    return places


def _as_numbers(cells: Array) -> Array:
    """Text that is no number is ranked, with slice2 before slice10."""
    if not is_text(cells):
        return cells
    distinct, of_row = np.unique(cells, return_inverse=True)
    try:
        # Python reads 1_10 as a number.
        return np.array([float(text.replace("_", "/")) for text in texts(distinct)])[of_row]
    except ValueError:
        return np.argsort(natural_order(texts(distinct)))[of_row]


def _differ(cells: Array, leaders: Array) -> Array:
    """Whether each row's cell is unlike that of its stack's first row."""
    differ: Array = (cells != cells[leaders]) & ~(blanks(cells) & blanks(cells[leaders]))
    return differ


def _refuse_two_folds(labels: Labels, names: list[str]) -> None:
    if labels.folds is not None:
        ids = _ids(labels, names)
        _, firsts, stack_of_row = np.unique(ids, return_index=True, return_inverse=True)
        _refuse_differing(
            ids,
            _differ(labels.folds, firsts[stack_of_row]),
            "the fold differs",
            "Such a stack would be in both training and validation. Pack again with "
            f'group="{printable(names[-1])}" and overwrite=True; no image is decoded again.',
        )


def _refuse_differing(ids: Array, wrong: Array, what: str, advice: str) -> None:
    if len(names := np.unique(ids[wrong])):
        shown = listed(map(printable, readable(names).tolist()), 5)
        raise UsageError(f"{what} within {counted(len(names), 'stack')}: {shown}", advice=advice)


def _refuse(labels: Labels, wrong: Array, what: str, advice: str) -> None:
    if wrong.any():
        faults = [Fault(name, f"has {what}") for name in texts(labels.ids[wrong])]
        raise UsageError(f"{counted(len(faults), 'image')} cannot be stacked", faults, advice)
