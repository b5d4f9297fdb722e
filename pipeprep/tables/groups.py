"""Which rows belong together: by a column's value, or by pairs of rows.

Rows that must share a fold form a *bundle*. Bundles are given as a number for each row, which is
the first row of its bundle.
"""

import unicodedata

import numpy as np

from pipeprep.model.arrays import Array, blanks, is_text, texts
from pipeprep.model.errors import DataError, Fault
from pipeprep.model.labels import Labels
from pipeprep.model.wording import printable

# How people, spreadsheets, pandas, R and databases write a missing value, as `_plain` leaves it.
_MISSING = {
    *r"na n/a n.a. n.a #n/a #na <na> nan -nan nat null <null> (null) \n none nil".split(),
    *"unknown unk missing undefined unspecified (blank) #value! #ref! #null!".split(),
    *("not available", "not applicable", "not known", "#n/a n/a"),
}
_PLACEHOLDERS = "-?._ \N{EN DASH}\N{EM DASH}"


def group_numbers(labels: Labels, group: str | None) -> Array:
    """A number for each row, shared by the rows of one group. A blank is shared with none."""
    rows = np.arange(len(labels))
    if group is None:
        return rows
    column = labels.columns[group]
    values, first_rows, value_of_row = np.unique(column, return_index=True, return_inverse=True)
    if not is_text(column):
        return np.where(blanks(column), rows, first_rows[value_of_row])
    spellings = [_plain(text) for text in texts(values)]
    missing = np.array([_is_missing(text) for text in spellings], bool)
    first_of: dict[str, int] = {}
    clashes = []
    for value in np.flatnonzero(~missing).tolist():
        first = first_of.setdefault(spellings[value], value)
        if first != value:
            clashes += [first, value]
    if clashes:
        raise _two_spellings(labels, group, first_rows[list(dict.fromkeys(clashes))])
    return np.where(missing[value_of_row], rows, first_rows[value_of_row])


def blank_groups(labels: Labels, group: str) -> Array:
    """True for the rows whose group is blank, or a marker of a missing value such as `NA`."""
    column = labels.columns[group]
    if not is_text(column):
        return blanks(column)
    values, value_of_row = np.unique(column, return_inverse=True)
    missing = np.array([_is_missing(_plain(text)) for text in texts(values)], bool)
    return missing[value_of_row]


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


def _plain(text: str) -> str:
    """Without what a reader overlooks: case, spacing, invisible characters and Unicode form."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
        text = "".join(char for char in text if unicodedata.category(char) != "Cf")
    return " ".join(text.casefold().split())


def _is_missing(plain: str) -> bool:
    return plain in _MISSING or not plain.strip(_PLACEHOLDERS)


def _two_spellings(labels: Labels, group: str, rows: Array) -> DataError:
    cells = zip(texts(labels.ids[rows]), texts(labels.columns[group][rows]), strict=True)
    return DataError(
        f"--group {printable(group)} has values that differ only in letter case, spacing or "
        "Unicode form",
        [Fault(name, f"has {value!r}") for name, value in cells],
        "If they are one group, spell them alike. If they are different groups, as case-sensitive "
        "ids can be, add a column that numbers the groups and give that to --group (in pandas: "
        f"df.groupby({group!r}).ngroup()).",
    )
