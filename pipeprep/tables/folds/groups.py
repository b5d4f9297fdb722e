"""Which rows belong together: by a column's value, or by pairs of rows.

Rows that must share a fold form a *bundle*. Bundles are given as a number for each row, which is
the first row of its bundle.
"""

import re
from shlex import quote

import numpy as np

from pipeprep.config.label_options import FoldOptions
from pipeprep.model.arrays import Array, is_text, readable, texts
from pipeprep.model.errors import DataError, Fault
from pipeprep.model.labels import Labels, find_column
from pipeprep.model.wording import printable
from pipeprep.tables.column_roles import holds_patients
from pipeprep.tables.spelling import means_unknown, plain, sharing

_PADDED_NUMBER = re.compile(r"\+?([^0-9]*)0*([0-9]+)(?:\.0+)?")
_NEGATIVE = re.compile(r"-\.*[0-9][0-9.]*")
_NO_ID = re.compile(r"-(1|9+)(\.0)?")
_SAMPLED_ROWS = 2_000


def group_numbers(labels: Labels, *names: str) -> Array:
    """A number for each row, shared by rows that share a value of any of these columns.

    A blank is shared with none. The rows of one file always share a number.
    """
    rows = bundles = np.arange(len(labels))
    if labels.are_parts:
        bundles = joined(rows, equal_pairs(labels.originals))
    for name in names:
        column = labels.columns[name]
        values, first_rows, value_of_row = np.unique(column, return_index=True, return_inverse=True)
        missing = _are_missing(values)
        if is_text(column):
            _refuse_two_spellings(labels, name, first_rows[~missing])
        pairs = np.column_stack([first_rows[value_of_row], rows])
        bundles = joined(bundles, pairs[~missing[value_of_row]])
    return bundles


def ungrouped_patients(labels: Labels, options: FoldOptions) -> dict[str, Array]:
    """The columns in which a patient repeats, with those rows, if folds lack a --group.

    A column that is learnt or stratified by is meant to be in every fold.
    """
    if options.group or not options.folds:
        return {}
    labels = labels.by_file()
    spread = [*options.stratify, *(labels.target.columns if labels.target else ())]
    found = {}
    for name, column in labels.columns.items():
        if name == labels.id_column or find_column(name, spread):
            continue
        cells = map(str, readable(column[:: 1 + len(column) // _SAMPLED_ROWS]).tolist())
        if holds_patients(name, [cell for cell in set(cells) if not means_unknown(cell)]):
            values, value_of_row, uses = np.unique(column, return_inverse=True, return_counts=True)
            rows = np.flatnonzero(((uses > 1) & ~_are_missing(values))[value_of_row])
            if len(rows):
                found[name] = rows[np.argsort(value_of_row[rows], kind="stable")]
    return found


def refuse_ungrouped_patients(labels: Labels, options: FoldOptions) -> None:
    if not (found := ungrouped_patients(labels, options)):
        return
    (name, rows), labels = next(iter(found.items())), labels.by_file()
    grouped = " ".join(f"--group {printable(quote(name))}" for name in found)
    raise DataError(
        f"{len(rows):,} rows share their {printable(name)} with another, and --folds would put "
        "them in both training and validation",
        cell_faults(labels, name, rows.tolist()),
        f"Add {grouped} to keep them in one fold, or --group none to divide them anyway.",
    )


def cell_faults(labels: Labels, name: str, rows: list[int]) -> list[Fault]:
    cells = zip(texts(labels.ids[rows]), readable(labels.columns[name][rows]).tolist(), strict=True)
    return [Fault(row, f"has {cell!r}") for row, cell in cells]


def needed_columns(labels: Labels, options: FoldOptions) -> list[str]:
    """Those that the folds depend on, and that must stay where the others are left out."""
    named = (find_column(name, labels.columns) for name in options.group_columns + options.stratify)
    return [*filter(None, named), *ungrouped_patients(labels, options)]


def blank_groups(labels: Labels, group: str) -> Array:
    """True for the rows whose group is blank, or a marker of a missing value such as `NA`."""
    values, value_of_row = np.unique(labels.columns[group], return_inverse=True)
    missing: Array = _are_missing(values)[value_of_row]
    return missing


def equal_pairs(values: Array) -> Array:
    """Pairs of rows, (K, 2), that join each repeated hash to its first row. 0 means no hash."""
    _, first_rows, value_of_row = np.unique(values, return_index=True, return_inverse=True)
    first = first_rows[value_of_row]
    repeats = np.flatnonzero((first != np.arange(len(values))) & (values != 0))
    return np.column_stack([first[repeats], repeats])


def joined(bundles: Array, pairs: Array) -> Array:
    """The bundles once the two rows of each pair are in the same one."""
    _, first_rows, bundle_of_row = np.unique(bundles, return_index=True, return_inverse=True)
    leaders: Array = first_rows[bundle_of_row]
    while True:
        ends = np.sort(leaders[pairs], axis=1)
        pairs = ends[ends[:, 0] != ends[:, 1]]
        if not len(pairs):
            return leaders
        np.minimum.at(leaders, pairs[:, 1], pairs[:, 0])
        while not np.array_equal(leaders, leaders[leaders]):
            leaders = leaders[leaders]


def _are_missing(values: Array) -> Array:
    """For a column's distinct values. -1 and -999 are markers unless other ids are negative."""
    if is_text(values):
        cells = texts(values)
        missing = np.array(list(map(means_unknown, cells)), bool)
        negative = {at: cell for at, cell in enumerate(cells) if _NEGATIVE.fullmatch(cell)}
    else:
        missing = np.isnan(values)
        negative = {at: str(values[at]) for at in np.flatnonzero(values < 0).tolist()}
    if all(map(_NO_ID.fullmatch, negative.values())):
        missing[list(negative)] = True
    return missing


def _bare_id(cell: str) -> str:
    """Also without the zeros that programs add and drop: 007 and 7.0 are 7, and P07 is p7."""
    text = plain(cell)
    number = _PADDED_NUMBER.fullmatch(text)
    return number[1] + number[2] if number else text


def _refuse_two_spellings(labels: Labels, group: str, first_rows: Array) -> None:
    row_of = dict(zip(texts(labels.columns[group][first_rows]), first_rows.tolist(), strict=True))
    if not (clashes := sharing(row_of, _bare_id)):
        return
    raise DataError(
        f"--group {printable(group)} has values that differ only in letter case, spacing, "
        "Unicode form or padding zeros",
        cell_faults(labels, group, [row_of[value] for value in clashes]),
        "If they are one group, spell them alike. If they are different groups, as case-sensitive "
        "ids can be, add a column that numbers the groups and give that to --group (in pandas: "
        f"df.groupby({group!r}).ngroup()).",
    )
