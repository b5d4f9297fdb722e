"""The rows of a table that have an image, as `Labels`: their target and their typed columns."""

from pipeprep.config.settings import TableSettings
from pipeprep.model import limits
from pipeprep.model.arrays import Array, is_text, text_array, without_padding
from pipeprep.model.errors import DataError, UsageError
from pipeprep.model.labels import Labels, Target, find_column
from pipeprep.model.multi_hot import MultiHot
from pipeprep.model.wording import counted
from pipeprep.tables.cell_types import INTEGER
from pipeprep.tables.folds.groups import needed_columns
from pipeprep.tables.merge import Table
from pipeprep.tables.rows.options import with_targets_ready
from pipeprep.tables.targets.inference import choose_columns
from pipeprep.tables.targets.numbers import encode_targets


def table_labels(
    table: Table, ids: Array, rows: Array, settings: TableSettings, like: Labels | None
) -> Labels:
    like_target = like.target if like else None
    names = choose_columns(table, settings, like_target)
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
