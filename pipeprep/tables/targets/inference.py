"""Which column is the target, and its type, where the cells have only one reading."""

import re
from collections import Counter
from dataclasses import replace

from pipeprep.config.settings import TableSettings
from pipeprep.model import limits
from pipeprep.model.arrays import is_text
from pipeprep.model.errors import DataError, Fault, UsageError
from pipeprep.model.labels import FOLD, TARGET_NAMES, Target, find_column, named_column
from pipeprep.model.wording import listed
from pipeprep.tables.cell_types import INTEGER, MISSING_NUMBERS
from pipeprep.tables.column_roles import is_bookkeeping
from pipeprep.tables.merge import Table
from pipeprep.tables.readers.contract import CellKind
from pipeprep.tables.spelling import composed
from pipeprep.tables.targets import doubts
from pipeprep.tables.targets.doubts import Doubt
from pipeprep.tables.targets.folder_roles import splits_among
from pipeprep.tables.targets.list_cells import classes_in, holds_numbers, quoted_items, separator_of

_LISTED_INTEGERS = re.compile(r"[0-9]{1,18}(\s+[0-9]{1,18})*|[0-9]{1,18}(\s*\|\s*[0-9]{1,18})*")
# A cell with a comma that must be one number: it has a sign, grouped thousands, a zero after the
# comma, or the same digits on both sides. No list of classes has these.
_ONE_NUMBER = re.compile(r".*[^0-9].*,.*|[0-9]+,0[0-9]+|([0-9]+),\1")
_FEWEST_ROWS = 30  # In a smaller table, classes have no room to repeat.
_MOST_SPLITS = 100  # This spares a column of a million numbers the search for names of splits.


def choose_columns(table: Table, settings: TableSettings, like: Target | None) -> list[str]:
    if settings.target:
        given = [named_column(name, table.columns, "--target") for name in settings.target]
        # The same columns in another order must still give the --like store's positions.
        twins = [find_column(name, given) for name in like.columns] if like else []
        in_order = list(filter(None, twins))
        return in_order if len(in_order) == len(given) else given
    if like:
        inherited = [find_column(name, table.columns) for name in like.columns]
        if all(inherited):
            return list(filter(None, inherited))
        if like.columns[0].casefold() not in TARGET_NAMES:
            return []
    named = [name for name in table.columns if name.casefold() in TARGET_NAMES]
    if len(named) > 1:
        raise UsageError(f"the target could be any of {listed(named)}; say which with --target")
    if named or like or not table.needs_target:
        return named
    not_targets = (FOLD, *map(str.casefold, settings.group_columns))
    others = [name for name in table.columns if name.casefold() not in not_targets]
    return others if len(others) == 1 and _may_be_a_target(table, others[0]) else []


def _may_be_a_target(table: Table, name: str) -> bool:
    cells = list(set(table.columns[name]) - {""})
    are_splits = 0 < len(cells) <= _MOST_SPLITS and splits_among(cells) == cells
    return not (table.kinds.get(name) is CellKind.NESTED or is_bookkeeping(name) or are_splits)


def infer_type(table: Table, name: str) -> str:
    """`class`, `real` or `multi-label`, from the whole column. Stops where there is a doubt."""
    uses: Counter[str] = Counter()
    for cell, count in Counter(table.columns[name]).items():
        uses[composed(cell)] += count
    del uses[""]
    kind, doubt = _reading(table, name, uses)
    doubt = doubt or _doubt_in_class_count(kind, uses)
    if doubt is None:
        return kind
    raise DataError(
        f"the target column {name!r} is unclear: {doubt.problem}",
        _rows_that_show(table, name, doubt.cells),
        "\n".join([f"{doubt.correction}, or add", *(f"  {way}" for way in doubt.ways_out)]),
    )


def _reading(table: Table, name: str, uses: Counter[str]) -> tuple[str, Doubt | None]:
    cells = [cell for cell in uses if cell not in MISSING_NUMBERS]
    if table.kinds.get(name) is CellKind.VECTOR:
        return "vector", None
    if table.kinds.get(name) is CellKind.LIST:
        items = {cell: classes_in(cell, ",") for cell in cells}
        return "multi-label", doubts.doubt_about_typed_lists(items) or _doubt_in_tags(cells)
    try:
        are_numbers = not is_text(table.typed(name))
    except DataError as error:  # 1,234: a thousand, or a fraction?
        error.advice += " If they are classes, add --target-type class or multi-label."
        raise
    if are_numbers and any(re.search("[.,eE]|inf", cell) for cell in cells):
        return "real", doubts.doubt_about_reals(uses, _commas_are_decimal(table, name, cells))
    if are_numbers:
        return "class", None
    # -1 is how some tables say that a row has no runs.
    listing = [cell for cell in cells if cell != "-1"]
    if all(map(_LISTED_INTEGERS.fullmatch, listing)) and not all(map(str.isdigit, listing)):
        lists = {cell: list(map(int, cell.replace("|", " ").split())) for cell in listing}
        doubt = doubts.doubt_about_number_lists(lists)
        if doubt or len(listing) == len(cells):
            return "multi-label", doubt
    if _are_lists_of_names(cells):
        return "multi-label", _doubt_in_tags(cells)
    return "class", doubts.doubt_about_text(uses)


def _doubt_in_class_count(kind: str, uses: Counter[str]) -> Doubt | None:
    cells = [cell for cell in uses if cell not in MISSING_NUMBERS]
    rows = sum(uses[cell] for cell in cells)
    if kind not in ("class", "multi-label") or rows < _FEWEST_ROWS:
        return None
    if all(map(INTEGER.fullmatch, cells)) and not all(
        0 <= int(cell) < limits.NUMBERED_CLASSES for cell in cells
    ):
        return None  # Such integers are kept as they are, with no list of classes.
    separator = separator_of(cells) if kind == "multi-label" else None
    classes: Counter[str] = Counter()
    for cell in cells:
        for name in classes_in(cell, separator) if separator else [cell]:
            classes[name] += uses[cell]
    return doubts.doubt_about_class_count(classes, cells)


def _doubt_in_tags(cells: list[str]) -> Doubt | None:
    separator = separator_of(cells)
    tags: Counter[str] = Counter(tag for cell in cells for tag in classes_in(cell, separator))
    doubt = doubts.doubt_about_tags(tags)
    if doubt is None:
        return None
    odd = set(doubt.cells)
    showing = [cell for cell in cells if odd.intersection(classes_in(cell, separator))]
    return replace(doubt, cells=showing)


def _are_lists_of_names(cells: list[str]) -> bool:
    if any("|" in cell for cell in cells):
        # `0.1|0.9` is more likely a vector.
        return not all(map(holds_numbers, cells))
    lengths = []
    for cell in cells:
        items = quoted_items(cell)
        if items is None:
            return False
        lengths.append(len(items))
    return max(lengths, default=0) > 1


def _commas_are_decimal(table: Table, name: str, cells: list[str]) -> bool:
    """`1,2` is as likely two classes as a number, unless the table shows that it writes them so."""
    marks = table.marks.get(name, [])
    if any(one.semicolons or one.comma_columns - {name.casefold()} for one in marks):
        return True
    return any(one.comma_columns for one in marks) and any(map(_ONE_NUMBER.fullmatch, cells))


def _rows_that_show(table: Table, name: str, cells: list[str]) -> list[Fault]:
    """The first row of each cell comes first, so that a short message shows every spelling."""
    rows: dict[str, list[int]] = {cell: [] for cell in cells}
    for row, cell in enumerate(table.columns[name]):
        if (found := rows.get(composed(cell))) is not None:
            found.append(row)
    firsts = [found[0] for found in rows.values()]
    others = sorted(row for found in rows.values() for row in found[1:])
    return [table.fault(row, name) for row in firsts + others]
