"""The rows of a table that have an image, as `Labels`: their target and their typed columns."""

from pipeprep.config.settings import TableSettings
from pipeprep.model import limits
from pipeprep.model.arrays import Array, is_text, text_array, without_padding
from pipeprep.model.errors import DataError, UsageError
from pipeprep.model.labels import FOLD, TARGET_NAMES, Labels, Target, find_column, named_column
from pipeprep.model.multi_hot import MultiHot
from pipeprep.model.wording import counted, listed
from pipeprep.tables.column_roles import is_bookkeeping
from pipeprep.tables.folds.groups import needed_columns
from pipeprep.tables.merge import Table
from pipeprep.tables.readers.contract import CellKind
from pipeprep.tables.rows.options import with_targets_ready
from pipeprep.tables.spelling import INTEGER
from pipeprep.tables.targets.folder_roles import splits_among
from pipeprep.tables.targets.numbers import encode_targets

_MOST_SPLITS = 100  # This spares a column of a million numbers the search for names of splits.


def table_labels(
    table: Table, ids: Array, rows: Array, settings: TableSettings, like: Labels | None
) -> Labels:
    like_target = like.target if like else None
    names = _target_columns(table, settings, like_target)
    only_ids = like and not table.columns  # as a sample submission has
    asked = "multi-label" if settings.multi_label else settings.target_type
    if asked and not (names or only_ids):
        option = "--multi-label" if settings.multi_label else "--target-type"
        raise UsageError(f"{option} needs a target column: name it with --target")
    if settings.fill_target and not (names or like):
        raise UsageError("--fill-target needs a target column: name it with --target")
    target, targets = None, None
    if names:
        ready = with_targets_ready(table, names, settings.where, settings.fill_target)
        target, targets = encode_targets(ready, names, rows, asked, like_target)
        _check_width(target, targets, like)
    holds_lists = target is not None and target.kind in ("multi-label", "vector")
    columns, categories = {}, {}
    for name in table.order:
        if name == table.id_column:
            columns[name] = ids
        elif holds_lists and name in names:
            columns[name] = text_array(table.columns[name])[rows]
        else:
            as_written = asked == "class" and name in names
            columns[name] = _column(table, name, as_written, like)[rows]
            if (found := _categories(table, name, columns[name], like)) is not None:
                categories[name] = found
            # `text_array` judges each column alone, and many padded ones could fill the memory.
            if sum(cells.nbytes for cells in columns.values()) > 4 * limits.LARGE_ARRAY_BYTES:
                columns[name] = without_padding(columns[name])
    return Labels(ids, columns, table.id_column, target, targets, categories)


def ids_as_labels(table: Table, ids: Array, rows: Array, settings: TableSettings) -> Labels:
    """For --no-target: the ids, and no more than the folds need."""
    columns = {table.id_column: ids}
    if settings.folds:
        cells = {name: text_array(column)[rows] for name, column in table.columns.items()}
        needed = needed_columns(Labels(ids, cells), settings)
        columns |= {name: table.typed(name)[rows] for name in needed}
    return Labels(ids, columns, table.id_column)


def _target_columns(table: Table, settings: TableSettings, like: Target | None) -> list[str]:
    if settings.no_target:
        return []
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
    possible = [name for name in table.columns if table.is_target.get(name, True)]
    named = [name for name in possible if name.casefold() in TARGET_NAMES]
    named = named or [name for name in possible if name in table.is_target and table.needs_target]
    if len(named) > 1:
        raise UsageError(f"the target could be any of {listed(named)}; say which with --target")
    if named or like or not table.needs_target:
        return named
    not_targets = (FOLD, *map(str.casefold, settings.group_columns))
    others = [name for name in possible if name.casefold() not in not_targets]
    # A pattern may name a part of the path only to match it, and can call its target `label`.
    others = [name for name in others if name not in table.own]
    return others if len(others) == 1 and _may_be_a_target(table, others[0]) else []


def _may_be_a_target(table: Table, name: str) -> bool:
    cells = list(set(table.columns[name]) - {""})
    are_splits = 0 < len(cells) <= _MOST_SPLITS and splits_among(cells) == cells
    return not (table.kinds.get(name) is CellKind.NESTED or is_bookkeeping(name) or are_splits)


def _column(table: Table, name: str, as_written: bool, like: Labels | None) -> Array:
    cells = table.columns[name]
    if as_written and not all(map(INTEGER.fullmatch, set(cells) - {""})):
        return text_array(cells)  # As numbers, the classes 250.1 and 250.10 would be one.
    twin = find_column(name, like.columns) if like else None
    return table.typed(name, like.columns[twin] if like and twin else None)


def _categories(table: Table, name: str, column: Array, like: Labels | None) -> list[str] | None:
    if like and (twin := find_column(name, like.categories)):
        return like.categories[twin]
    if is_text(column) and len(seen := set(table.columns[name])) <= limits.CATEGORIES:
        return sorted(seen - {""})
    return None


def _check_width(target: Target, targets: Array | MultiHot, like: Labels | None) -> None:
    if target.kind != "vector" or not like or like.targets is None or like.targets.ndim != 2:
        return
    if targets.shape[1] != like.targets.shape[1]:
        raise DataError(
            f"the --like store's targets have {counted(like.targets.shape[1], 'number')} each, "
            f"but these have {targets.shape[1]:,}"
        )
