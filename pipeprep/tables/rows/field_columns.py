"""Columns that feed a field, such as run lengths. They are not labels, and ids may repeat."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, compress
from typing import NamedTuple

import numpy as np

from pipeprep.files.listing import Samples
from pipeprep.model.arrays import Array
from pipeprep.model.errors import DataError
from pipeprep.model.labels import named_column
from pipeprep.model.wording import printable
from pipeprep.tables.merge import Table
from pipeprep.tables.rows.matching import Matcher


class FieldColumns(NamedTuple):
    """What a job's other fields mean for its table."""

    columns: tuple[str, ...] = ()  # those that they read
    give_target: bool = False  # whether one of them is what is learnt, so that no column need be
    blank_rows: bool = False  # whether an image without a row gets a blank one
    checks: Sequence[Callable[[Table, list[str]], None]] = ()  # each a field's `check_table`
    class_option: str = ""  # the one that names a column with each row's class

    def completed(self, table: Table, samples: Samples, matcher: Matcher, subset: bool) -> Table:
        if not self.columns:
            return table
        found = matcher.match(table.ids)
        unlisted = _unlisted(table, samples, found) if table.listed is None else []
        # Where rows lack their images too, the join shows both faults.
        is_only_fault = not (subset or self.blank_rows or (found < 0).any())
        for check in self.checks:
            check(table, unlisted if is_only_fault else [])
        return with_blank_rows(table, unlisted) if self.blank_rows else table


def _unlisted(table: Table, samples: Samples, found: Array) -> list[str]:
    """An id for each sample that has no row, spelled as the table spells the others."""
    if not (found >= 0).any():
        return []
    row, wholes = int(np.argmax(found >= 0)), [samples.stems, samples.names]
    bare = ([name.rpartition("/")[2] for name in names] for names in wholes)
    usual = (ids for ids in chain(wholes, bare) if ids[found[row]] == table.ids[row])
    ids = next((ids for ids in usual if len(set(ids)) == len(ids)), samples.names)
    return sorted(ids[k] for k in np.setdiff1d(np.arange(len(ids)), found).tolist())


def with_blank_rows(table: Table, ids: list[str]) -> Table:
    lines = range(1, len(ids) + 1)
    sheet = replace(table.sheets[-1], label="--assume-empty", unit="added row", lines=lines)
    return replace(
        table,
        ids=table.ids + ids,
        columns={name: cells + [""] * len(ids) for name, cells in table.columns.items()},
        chosen=np.append(table.chosen, np.ones(len(ids), bool)),
        sheets=[*table.sheets, sheet],
        marks={name: marks + marks[-1:] for name, marks in table.marks.items()},
    )


def without_columns(table: Table, of_fields: FieldColumns, compare_others: bool) -> Table:
    """The table less their columns, with one row for each id."""
    chosen, columns = table.chosen, of_fields.columns
    if not columns:
        return table
    taken = [named_column(name, table.columns, table.sheets[0].label) for name in columns]
    others = {name: cells for name, cells in table.columns.items() if name not in taken}
    first: dict[str, int] = {}
    for row in np.argsort(~chosen, kind="stable").tolist():
        earlier = first.setdefault(table.ids[row], row)
        if compare_others and earlier != row and chosen[row]:
            _refuse_differences(table, others, earlier, row, of_fields.class_option)
    kept = np.zeros(len(table.ids), bool)
    kept[list(first.values())] = True
    sheets, start = [], 0
    for sheet in table.sheets:
        sheets.append(replace(sheet, lines=list(compress(sheet.lines, kept[start:]))))
        start += len(sheet.lines)
    return replace(
        table,
        ids=list(compress(table.ids, kept)),
        columns={name: list(compress(cells, kept)) for name, cells in others.items()},
        order=[name for name in table.order if name not in taken],
        sheets=sheets,
        chosen=chosen[kept],
    )


def _refuse_differences(
    table: Table, others: dict[str, list[str]], one: int, other: int, class_option: str
) -> None:
    for name, cells in others.items():
        if cells[one] != cells[other]:
            raise DataError(
                f"the rows of one image differ in the column {printable(name)}",
                [table.fault(one, name), table.fault(other, name)],
                f"If it holds each row's class, add {class_option} {printable(name)}. Otherwise "
                "remove it, or add --no-target to leave out all other columns.",
            )
