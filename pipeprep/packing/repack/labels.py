"""The rows that a build takes from a store, and their labels."""

from copy import copy
from dataclasses import replace

import numpy as np

from pipeprep.config.option import flag
from pipeprep.config.settings import TableSettings
from pipeprep.model import series
from pipeprep.model.arrays import Array, blanks, digests, is_text, locate, readable
from pipeprep.model.errors import UsageError
from pipeprep.model.labels import FOLD, Labels, find_column
from pipeprep.store.as_source import StoreRows
from pipeprep.store.contents import Contents
from pipeprep.tables.catalog import (
    LEFT_OUT_FILE,
    LEFT_OUT_ID,
    Catalog,
    CatalogReader,
    check_target_options,
)
from pipeprep.tables.folds.drawing import FoldSpec
from pipeprep.tables.folds.groups import needed_columns, ungrouped_patients
from pipeprep.tables.merge import merge
from pipeprep.tables.readers.contract import Sheet
from pipeprep.tables.readers.values import typed_sheet
from pipeprep.tables.rows.field_columns import FieldColumns
from pipeprep.tables.rows.options import chosen_rows, column_of, free_id_name, narrowed


def stored_catalog(source: StoreRows, table: TableSettings, like: Labels | None) -> Catalog:
    """Tables and conditions are about files, so the parts of one file go together."""
    old = source.contents.labels
    if not old.are_parts:
        return _catalog(source, table, like)
    by_file = copy(source)
    by_file.contents = source.contents.by_file()
    files = _catalog(by_file, table, like)
    owners = locate(old.originals, by_file.contents.labels.ids[files.files[:, 0]])
    lost, rows = np.split(np.argsort(owners, kind="stable"), [np.count_nonzero(owners < 0)])
    labels = replace(files.labels.take(owners[rows]), ids=old.ids[rows], are_parts=True)
    if labels.target is old.target:  # A file's boxes differ in class.
        labels = replace(labels, targets=old.take(rows).targets)
    left_out = np.union1d(files.left_out, digests(old.ids[lost].tolist(), LEFT_OUT_FILE))
    listing = source.samples()[0]
    return replace(files, listing=listing, files=rows[:, None], labels=labels, left_out=left_out)


def _catalog(source: StoreRows, table: TableSettings, like: Labels | None) -> Catalog:
    check_target_options(table)
    old = source.contents
    listing, samples = source.samples()
    if table.labels:
        needs = FieldColumns((), give_target=len(old.schema) > 1)
        catalog = CatalogReader(listing, samples, table, like, needs).from_tables([])
    elif given := [name for name in ("id", "names") if getattr(table, name)]:
        raise UsageError(f"{flag(given[0])} needs a table: add --labels FILE")
    elif _reads_target_again(table, old) or (like and table.target):
        target = table.target or tuple(old.labels.target.columns if old.labels.target else ())
        fill = table.fill_target or _carried_fill(table, old)
        again = table.changed(target=target, fill_target=fill)
        catalog = CatalogReader(listing, samples, again, like).from_sheet(_as_sheet(source))
    else:
        are_folders = old.labels.id_column is None and old.labels.target is not None
        labels = _carried(old.labels, table.no_target, like)
        catalog = Catalog(
            listing, samples.files, labels, are_folders and not source.stored.format.sharded
        )
        if table.where:
            catalog = _chosen(catalog, source, table)
    if not table.labels:
        # A later `verify --labels` finds no drawn fold in the table, to tell these rows by.
        passed_over = np.delete(old.labels.ids, catalog.files[:, 0]) if _asks_fold(table) else ()
        left_out = np.union1d(digests(list(passed_over), LEFT_OUT_ID), old.left_out)
        catalog = replace(catalog, left_out=np.union1d(catalog.left_out, left_out))
    if len(outside := source.ids_outside_view()):
        unseen = [digests(outside.tolist(), seed) for seed in (LEFT_OUT_ID, LEFT_OUT_FILE)]
        catalog = replace(catalog, left_out=np.unique(np.concatenate([catalog.left_out, *unseen])))
    return replace(catalog, labels=_with_folds(catalog, old, table))


def carried_facts(new: Contents, old: Contents, places: Array, table: TableSettings) -> Contents:
    """`new`, with what the source store says of the labels and folds that it passed on."""
    if not table.labels:
        where = [one for one in table.where if not (old.folds and column_of(one) == FOLD)]
        own = {
            "where": narrowed(old.options.get("where", ()), where),
            "fill_target": table.fill_target or _carried_fill(table, old),
        }
        options = {
            name: value for name, value in (old.options | new.options | own).items() if value
        }
        new = replace(new, skipped=old.skipped, options=options)
    before, after = old.labels.folds, new.labels.folds
    if table.folds or not old.folds or before is None or after is None:
        return new
    is_part = len(np.setdiff1d(new.left_out, old.left_out)) > 0
    folds = old.folds | {"part": True} if is_part else old.folds
    return replace(new, folds=folds if np.array_equal(before[places], after) else None)


def fold_options(table: TableSettings, source: StoreRows) -> TableSettings:
    """New folds keep the source's groups together. If nothing else changes, its own folds stay."""
    old = source.contents
    if not (table.folds and old.folds):
        return table
    count, drawn = table.folds, FoldSpec.from_json(old.folds)
    table = table.changed(group=table.group or drawn.group_option)
    if table.labels or table.no_target or _reads_target_again(table, old):
        return table
    table = table.changed(stratify=table.stratify or drawn.stratify)
    is_same = (
        FoldSpec.asked(count, table, old.labels) == drawn
        and not (table.where or len(source.ids_outside_view()))
        and len(np.unique(old.labels.columns[FOLD])) == count
        and not ungrouped_patients(old.labels, table)
    )
    return table.changed(folds=None) if is_same else table


def _asks_fold(table: TableSettings) -> bool:
    return FOLD in map(column_of, table.where)


def _reads_target_again(table: TableSettings, old: Contents) -> bool:
    """Not if it would be the same target: a class that these rows lack must keep its number."""
    target = old.labels.target
    kind = "multi-label" if table.multi_label else table.target_type
    if target is None:
        return bool(table.target or kind or table.fill_target)
    columns = old.labels.columns
    has_blanks = any(blanks(columns[name]).any() for name in target.columns if name in columns)
    other_fill = table.fill_target not in (None, old.options.get("fill_target"))
    other_kind = kind not in (None, target.kind)
    return _names_other_target(table, old) or other_kind or (has_blanks and other_fill)


def _names_other_target(table: TableSettings, old: Contents) -> bool:
    own = old.labels.target.columns if old.labels.target else []
    return bool(table.target) and [find_column(name, own) for name in table.target] != own


def _carried_fill(table: TableSettings, old: Contents) -> str | None:
    return None if _names_other_target(table, old) else old.options.get("fill_target")


def _as_sheet(source: StoreRows) -> Sheet:
    labels = source.contents.labels
    id_column = labels.id_column or free_id_name(labels.columns)
    columns = labels.columns if labels.id_column else {id_column: labels.ids} | labels.columns
    values = []
    for column in columns.values():
        cells = readable(column).tolist()
        # Integers were stored as floats only to have blanks among them.
        if not is_text(column) and (blank := blanks(column)).any():
            present = column[~blank]
            if np.isfinite(present).all() and not (present % 1).any():
                cells = [int(cell) if cell == cell else None for cell in cells]
        values.append(cells)
    sheet = typed_sheet(source.label, list(columns), values, range(len(labels)), "row")
    return replace(sheet, id_column=id_column)


def _carried(labels: Labels, no_target: bool, like: Labels | None) -> Labels:
    if no_target:
        columns = {labels.id_column: labels.ids} if labels.id_column else {}
        return Labels(labels.ids, columns, labels.id_column)
    if like is None:
        return labels
    ours, theirs = labels.target, like.target
    if ours and theirs and (ours.kind, ours.classes) != (theirs.kind, theirs.classes):
        raise UsageError(
            f"the source's target, {ours}, is not numbered as the --like store's, {theirs}",
            advice="Add --target with its column to number it afresh, or add --no-target.",
        )
    categories = {
        name: like.categories[twin] if (twin := find_column(name, like.categories)) else values
        for name, values in labels.categories.items()
    }
    return replace(labels, categories=categories)


def _chosen(catalog: Catalog, source: StoreRows, table: TableSettings) -> Catalog:
    chosen = chosen_rows(merge([_as_sheet(source)]), table.where)
    left_out = digests(catalog.labels.ids[~chosen].tolist(), LEFT_OUT_FILE)
    return replace(catalog.take(np.flatnonzero(chosen)), left_out=left_out)


def _with_folds(catalog: Catalog, old: Contents, table: TableSettings) -> Labels:
    """Rows keep their folds, unless --folds draws new ones or a new table has its own."""
    from_headers = [name for name in series.COLUMNS if name in old.labels.columns]
    for needed in (*needed_columns(old.labels, table), *from_headers):
        if not find_column(needed, catalog.labels.columns):
            catalog = replace(catalog, labels=_with_column(catalog, old, needed))
    labels, name = catalog.labels, find_column(FOLD, old.labels.columns)
    if name is None or table.no_target:
        return labels
    if table.folds:
        if table.labels or not old.folds:
            return labels
        columns = {other: cells for other, cells in labels.columns.items() if other != name}
        return replace(labels, columns=columns)
    return labels if labels.folds is not None else _with_column(catalog, old, name)


def _with_column(catalog: Catalog, old: Contents, name: str) -> Labels:
    cells = old.labels.columns[name][catalog.files[:, 0]]
    return replace(catalog.labels, columns=catalog.labels.columns | {name: cells})
