"""The options that work on a table's rows: an --id template, --where and --fill-target."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from string import Formatter

import numpy as np

from pipeprep.config.kinds import CONDITION_PARTS
from pipeprep.model.arrays import Array, is_text
from pipeprep.model.errors import DataError, UsageError
from pipeprep.model.labels import find_column, named_column
from pipeprep.model.wording import listed, printable
from pipeprep.tables.merge import Table
from pipeprep.tables.readers.contract import CellKind, Sheet
from pipeprep.tables.readers.values import cell_text
from pipeprep.tables.spelling import MISSING_NUMBERS


def with_ids(sheet: Sheet, given: str) -> Sheet:
    """The sheet with the id column that --id names. A template makes one, and puts it first."""
    option = f"--id, in {sheet.label}"
    if "{" not in given or find_column(given, sheet.columns):
        return replace(sheet, id_column=named_column(given, sheet.columns, option))
    try:
        pieces = list(Formatter().parse(given))
    except ValueError as error:
        raise UsageError(f"--id {printable(given)} is not a template: {error}") from None
    ids = [""] * len(sheet.lines)
    for text, column, spec, _ in pieces:
        cells = [""] * len(ids)
        if column is not None:
            cells = sheet.columns[named_column(column, sheet.columns, option)]
        if spec:
            try:
                # pandas makes 7 a 7.0 if its column has a blank.
                cells = [cell and format(int(cell.removesuffix(".0")), spec) for cell in cells]
            except ValueError as error:
                raise DataError(f"{option}: :{spec} is for whole numbers; {error}") from None
        ids = [start + text + cell for start, cell in zip(ids, cells, strict=True)]
    name = free_id_name(sheet.columns)
    return replace(sheet, columns={name: ids} | sheet.columns, id_column=name)


def free_id_name(columns: Collection[str]) -> str:
    name = "id"
    while find_column(name, columns):
        name = f"full_{name}"
    return name


def chosen_rows(table: Table, conditions: Sequence[str], only: Sequence[str] = ()) -> Array:
    """Whether each row meets the conditions, or those of them on the columns `only`.

    Several `=` on one column are alternatives. All other conditions must hold together. Being in
    the job's lists of ids is one of them.
    """
    columns = {table.id_column: table.ids} | table.columns
    chosen = np.ones(len(table.ids), bool)
    if table.listed is not None and not only:
        chosen = np.array([name in table.listed for name in table.ids])
    equal: dict[str, Array] = {}
    for condition in conditions:
        ((column, sign, value),) = CONDITION_PARTS.findall(condition)
        name = named_column(column, columns, "--where")
        if only and name not in only:
            continue
        has_value = _equal_to(value.strip(), table, name)
        # A mistyped `split!=val` would otherwise put the validation rows into training.
        if not has_value.any() and (sign != "!=" or value.strip()):
            raise DataError(
                f"--where {printable(condition)}: no row has that value",
                advice=f"The column has: {listed(sorted(set(columns[name]) - {''}))}",
            )
        if sign == "!=":
            chosen &= ~has_value
        else:
            equal[name] = equal.get(name, False) | has_value
    for has_one in equal.values():
        chosen &= has_one
    if not chosen.any():
        raise DataError(f"no row meets --where {listed(conditions)}")
    return chosen


def column_of(condition: str) -> str:
    return str(CONDITION_PARTS.findall(condition)[0][0]).strip().casefold()


def narrowed(first: Sequence[str], then: Sequence[str]) -> list[str]:
    """One list of conditions for the rows that `then` chose among those of `first`."""
    equalities = {one for one in (*first, *then) if CONDITION_PARTS.findall(one)[0][1] != "!="}
    # Two `=` on one column would be alternatives, so the later one replaces the earlier.
    replaced = set(map(column_of, equalities.intersection(then)))
    kept = [one for one in first if not (one in equalities and column_of(one) in replaced)]
    return [*kept, *then]


def _equal_to(value: str, table: Table, name: str) -> Array:
    """Numbers are compared as numbers, so that 1 finds the 1.0 of pandas; True has any case."""
    cells = table.ids if name == table.id_column else table.columns[name]
    if value.lower() in ("true", "false"):
        return np.array([cell.lower() == value.lower() for cell in cells])
    same = np.array([cell == value for cell in cells])
    if name == table.id_column or is_text(numbers := table.typed(name)):
        return same
    if value in MISSING_NUMBERS:
        return np.asarray(np.isnan(numbers))
    try:
        return np.asarray(same | (numbers == (int(value) if value.isdigit() else float(value))))
    except ValueError:
        return same


def with_targets_ready(
    table: Table, names: Sequence[str], conditions: Sequence[str], fill: str | None
) -> Table:
    """The table as its targets are read from it: with blanks filled, and no excluded classes.

    Classes come from the whole table, so that every split numbers them alike. But a class that
    --where leaves out by name is none of them.
    """
    columns = dict(table.columns)
    kept = chosen_rows(table, conditions, names).tolist() if conditions else None
    for name in names:
        cells = columns[name]
        if fill is not None:
            blank = {""} if is_text(table.typed(name)) else MISSING_NUMBERS
            is_item = table.kinds.get(name) is CellKind.LIST and not fill.startswith("[")
            value = cell_text([fill]) if is_item else fill
            cells = [value if cell in blank else cell for cell in cells]
        if kept:
            cells = [cell if keep else "" for cell, keep in zip(cells, kept, strict=True)]
        columns[name] = cells
    # The value that fills a column of numbers may be a word.
    numbers = (CellKind.INTEGER, CellKind.REAL) if fill is not None else ()
    kinds = {name: kind for name, kind in table.kinds.items() if kind not in numbers}
    return replace(table, columns=columns, kinds=kinds)
