"""A source's *own columns*, which its files bring with them, as in their paths.

They come as a `Sheet` with a row for each sample, and join the columns of any table.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from pipeprep.files.listing import Samples, natural_order
from pipeprep.files.tree import Tree
from pipeprep.model.arrays import Array
from pipeprep.model.errors import DataError, Fault, UsageError
from pipeprep.model.labels import find_column
from pipeprep.model.wording import counted, listed, printable
from pipeprep.tables.merge import Table, without_extension
from pipeprep.tables.readers.contract import Sheet
from pipeprep.tables.rows.matching import NO_FILE, Matcher
from pipeprep.tables.rows.options import chosen_rows, column_of, free_id_name, with_ids
from pipeprep.tables.spelling import composed

_PADDED = re.compile(r"0*([0-9]+)(\.0)?")


def own_sheet(columns: dict[str, list[str]], rows: int) -> Sheet:
    return Sheet("the paths", columns, range(rows), None, ",")


def own_as_table(own: Sheet, ids: list[str]) -> Table:
    """For a job that has no other table."""
    return Table(free_id_name(own.columns), ids, own.columns, list(own.columns), kinds=own.kinds)


def with_own_columns(table: Table, own: Sheet, found: Array) -> Table:
    """`found` has each row's sample, or a negative number."""
    rows, added = np.flatnonzero(found >= 0), {}
    # A row without an image will not be stored. A blank there would turn integers into floats.
    samples = np.where(found >= 0, found, found.max(initial=0)).tolist()
    for name, values in own.columns.items():
        cells = [values[sample] for sample in samples]
        if not (twin := find_column(name, table.order)):
            added[name] = cells
        elif twin == table.id_column or not own.gives_way:
            _refuse_disagreement(table, twin, cells, rows, own.label)
    return replace(
        table,
        columns=table.columns | added,
        order=[*table.order, *added],
        own=list(added),
        kinds=table.kinds | {name: own.kinds[name] for name in own.kinds.keys() & added},
        classes=table.classes | {name: own.classes[name] for name in own.classes.keys() & added},
        is_target=table.is_target | {k: own.is_target[k] for k in own.is_target.keys() & added},
    )


def _refuse_disagreement(table: Table, name: str, own: list[str], rows: Array, place: str) -> None:
    cells = table.columns.get(name, table.ids)
    faults = [
        Fault(table.ids[row], f"has {own[row]!r} there, but {cells[row]!r} ({table.where(row)})")
        for row in rows.tolist()
        if cells[row] != own[row] and _plain(cells[row]) != _plain(own[row])
    ]
    if faults:
        raise DataError(
            f"the table and {place} disagree about {printable(name)} in "
            f"{counted(len(faults), 'row')}",
            faults,
            "Correct them or, if these are two things, give one of the columns another name."
            + (f" To join by it, add --id {printable(name)}." if name == table.id_column else ""),
        )


def _plain(cell: str) -> str:
    """Without what a path and a table write differently: padding zeros, an extension or a slash."""
    cell = without_extension(cell).rstrip("/")
    return number[1] if (number := _PADDED.fullmatch(cell)) else composed(cell)


def chosen_with(
    table: Table, own: Sheet, found: Array, conditions: Sequence[str]
) -> tuple[Array, Array]:
    """The rows that --where takes, and the samples that it does not.

    A row without an image has no own values, so it stays to be reported.
    """
    on_own = [one for one in conditions if find_column(column_of(one), own.columns)]
    wanted = chosen_rows(own_as_table(own, [""] * len(own.lines)), on_own)
    on_table = [one for one in conditions if not find_column(column_of(one), table.own)]
    chosen = chosen_rows(table, on_table) & ((found < 0) | wanted[np.maximum(found, 0)])
    if not chosen.any():
        raise DataError(f"no row meets --where {listed(conditions)}")
    return chosen, ~wanted


def rows_of_unfit_files(table: Table, found: Array, samples: Samples, tree: Tree) -> Array:
    """The rows whose images the pattern left out."""
    if not samples.unfit:
        return np.zeros(len(found), bool)
    named = Matcher(samples.passed_over(), tree).match(table.ids) != NO_FILE
    # If images have namesakes among those files, such as their outlines, these prove nothing.
    return np.asarray(named & (found == NO_FILE) & ~named[found >= 0].any())


def own_names_in(id_option: str | None, own: Collection[str]) -> list[str]:
    """The columns that --id names, if all of them are own columns. A row then has many files."""
    names = re.findall(r"{([^{}:]*)[^{}]*}", id_option or "") or [id_option or ""]
    return names if all(find_column(name, own) for name in names) else []


def row_for_each_file(sheet: Sheet, given: str, own: Sheet, ids: list[str]) -> Sheet:
    """The sheet with each row repeated for the files that have its value of --id."""
    names = own_names_in(given, own.columns)
    values = with_ids(own, given).ids
    # The folder 007 is the table's 7, unless there is a folder 7 too.
    key = _plain if len(set(map(_plain, set(values)))) == len(set(values)) else composed
    key_of = {value: key(value) for value in set(values)}
    files: dict[str, list[int]] = {}
    for sample in natural_order(ids):
        files.setdefault(key_of[values[sample]], []).append(sample)
    twins = [find_column(name, sheet.columns) for name in names]
    if all(twins):
        cells = with_ids(sheet, given).ids
    else:
        shared = {name: len(files.keys() & map(key, one)) for name, one in sheet.columns.items()}
        found = [name for name, count in shared.items() if 2 * count > max(shared.values())]
        if len(found) != 1:
            raise UsageError(
                f"--id {printable(given)}: {'several columns' if found else 'no column'} of "
                f"{sheet.label} could hold its values ({listed(files, 3)})",
                advice=f"Name it as the table does. Columns: {listed(found or sheet.columns, 40)}",
            )
        cells, twins = sheet.columns[found[0]], []
    rows, row_ids = [], []
    for row, cell in enumerate(cells):
        its_ids = [ids[one] for one in files.get(key(cell), ())] or [_without_file(given, cell)]
        rows += [row] * len(its_ids)
        row_ids += its_ids
    id_column = free_id_name([*sheet.columns, *own.columns])
    columns = {id_column: row_ids} | {
        name: [column[row] for row in rows]
        for name, column in sheet.columns.items()
        if name not in twins
    }
    lines = [sheet.lines[row] for row in rows]
    return replace(sheet, columns=columns, lines=lines, id_column=id_column)


def rows_without_their_files(given: str, own: Sheet, found: Array) -> set[str]:
    """The ids that rows would have, were none of their files in the store for `verify` to see."""
    values = with_ids(own, given).ids
    return {_without_file(given, value) for value in {values[k] for k in found[found >= 0]}}


def _without_file(given: str, value: str) -> str:
    return f"{given}={_plain(value)}"
