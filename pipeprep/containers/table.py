"""The table that a container's parts hold together, and the ids that it gives the rows."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

from pipeprep.containers.items import Items, Rows
from pipeprep.containers.part import Part
from pipeprep.model.errors import DataError, Fault
from pipeprep.model.labels import TARGET_NAMES
from pipeprep.tables.merge import without_extension
from pipeprep.tables.readers.contract import Sheet, check_size
from pipeprep.tables.readers.values import cell_text, typed_sheet
from pipeprep.tables.rows.options import free_id_name, with_ids
from pipeprep.tables.rows.own_columns import own_names_in
from pipeprep.tables.spelling import composed

_NAMES_ROWS = re.compile(
    r"(?i)(image|img|file|sample)?[ _/]*(id|(file_?)?name|(file_?)?path|key)_*"
)
_UNLABELLED = -1


def own_table(
    label: str, parts: Sequence[tuple[Part, Items]], counts: list[int], id_option: str | None
) -> tuple[Sheet, dict[Rows, list[str]]]:
    """The table, whose first column holds the ids, and those ids for each part."""
    tables = [items.rows for _, items in parts]
    names = dict.fromkeys(name for rows in tables for name in rows.columns)
    check_size(label, sum(counts), len(names) + 1)
    columns: dict[str, list[Any]] = {}
    classes: dict[str, list[str]] = {}
    for name in names:
        cells: list[Any] = []
        for (part, items), count in zip(parts, counts, strict=True):
            own = items.rows.columns.get(name, [None] * count)
            if name in items.rows.classes:
                known = _distinct(items.rows.classes[name])
                own = [_class_of(cell, known, f"{part.label}, column {name}") for cell in own]
                classes[name] = list(dict.fromkeys(classes.get(name, []) + known))
            cells += own
        if name not in classes or any(cell is not None for cell in cells):
            columns[name] = _all_lists_or_none(cells)
    keys = [key for rows in tables for key in rows.keys]
    paths = [without_extension(path or "") for _, items in parts for path in items.paths]
    own_name = free_id_name(names)
    numbers = list(map(str, range(sum(counts))))
    sheet = typed_sheet(
        label, [own_name, *columns], [numbers, *columns.values()], range(len(numbers)), "row"
    )
    sheet = _with_ids(sheet, own_name, keys, paths, id_option)
    ids = sheet.ids
    sheet = replace(
        sheet,
        columns={sheet.id_column: ids} | sheet.columns,
        classes={name: known for name, known in classes.items() if name in columns},
        is_target=_target_marks(tables[0], list(columns), classes),
        gives_way=True,
    )
    spans = zip(tables, pairwise([0, *accumulate(counts)]), strict=True)
    return sheet, {rows: ids[start:end] for rows, (start, end) in spans}


def _with_ids(
    sheet: Sheet, own: str, keys: list[str], paths: list[str], option: str | None
) -> Sheet:
    """The column `own` comes with the row numbers, which stay if nothing else names the rows."""
    numbers, others = sheet.columns[own], dict(sheet.columns)
    del others[own]

    def names_rows(cells: list[str]) -> bool:
        return len(set(cells) - {""}) == len(numbers)

    if option and own_names_in(option, others):
        sheet = with_ids(replace(sheet, columns=others), option)
        if not names_rows(sheet.ids):
            odd = (cell for cell, count in Counter(sheet.ids).items() if count > 1 or not cell)
            faults = [Fault(cell or "(blank)", "does not name one row") for cell in odd]
            raise DataError(f"{sheet.label} has duplicate ids", faults, "Name another --id.")
        return sheet
    for name in () if keys else filter(_NAMES_ROWS.fullmatch, others):
        if names_rows(others[name]):
            return replace(sheet, columns=others, id_column=name)
    ids = next(filter(names_rows, (keys, paths)), numbers)
    return replace(sheet, columns={own: ids} | others, id_column=own)


def _target_marks(rows: Rows, names: list[str], classes: Collection[str]) -> dict[str, bool]:
    """Named classes are meant to be learnt. Where they are all blank, nothing takes their place."""
    if rows.target is not None:
        return {name: name in rows.target for name in names}
    others = (name for name in names if classes and name.casefold() not in TARGET_NAMES)
    return {name: name in classes for name in others}


def _distinct(names: Sequence[str]) -> list[str]:
    """Two classes may have one name, as the bird and the machine `crane` have in ImageNet."""
    names = [composed(cell_text(name)) for name in names]
    uses = Counter(names)
    return [
        name if name and uses[name] == 1 else f"{name} ({k})".strip()
        for k, name in enumerate(names)
    ]


def _class_of(cell: Any, names: list[str], where: str) -> Any:
    if isinstance(cell, list):
        return [_class_of(one, names, where) for one in cell]
    if cell is None or cell == _UNLABELLED:
        return None
    if cell not in range(len(names)):
        raise DataError(f"{where}: {cell!r} is not the number of one of its {len(names)} classes")
    return names[int(cell)]


def _all_lists_or_none(cells: list[Any]) -> list[Any]:
    """A TFRecord does not tell one value from a list of one, nor a blank from an empty list."""
    lengths = {len(cell) for cell in cells if isinstance(cell, list)}
    if not lengths or all(cell is None or isinstance(cell, list) for cell in cells):
        return cells
    if lengths == {0}:
        return [None if isinstance(cell, list) else cell for cell in cells]
    return [cell if cell is None or isinstance(cell, list) else [cell] for cell in cells]
