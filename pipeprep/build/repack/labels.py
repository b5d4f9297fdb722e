"""The rows that a build takes from a store, and their labels."""

from dataclasses import replace

import numpy as np

from pipeprep.config.option import flag
from pipeprep.config.settings import TableSettings
from pipeprep.model.arrays import Array, blanks, digests, is_text, readable
from pipeprep.model.errors import UsageError
from pipeprep.model.labels import FOLD, Labels, find_column
from pipeprep.store.as_source import StoreRows
from pipeprep.store.contents import Contents
from pipeprep.tables.catalog import (
    LEFT_OUT_FILE,
    Catalog,
    check_target_options,
    from_tables,
    read_sheets,
)
from pipeprep.tables.field_columns import FieldNeeds
from pipeprep.tables.merge import merge
from pipeprep.tables.readers.contract import Sheet
from pipeprep.tables.readers.values import typed_sheet
from pipeprep.tables.row_options import chosen_rows, narrowed


def stored_catalog(source: StoreRows, table: TableSettings, like: Labels | None) -> Catalog:
    check_target_options(table)
    old = source.contents
    listing, samples = source.samples()
    if table.labels:
        needs = FieldNeeds((), give_target=len(old.schema) > 1)
        catalog = from_tables(listing, samples, read_sheets(table), table, like, needs)
    elif given := [name for name in ("id", "names") if getattr(table, name)]:
        raise UsageError(f"{flag(given[0])} needs a table: add --labels FILE")
    elif _reads_target_again(table):
        sheet, id_column = _as_sheet(source)
        target = table.target or tuple(old.labels.target.columns if old.labels.target else ())
        again = table.changed(id=id_column, target=target)
        catalog = from_tables(listing, samples, [sheet], again, like)
    else:
        are_folders = old.labels.id_column is None and old.labels.target is not None
        labels = _carried(old.labels, table.no_target, like)
        catalog = Catalog(
            listing, samples.files, labels, are_folders and not source.stored.format.sharded
        )
        if table.where:
            catalog = _chosen(catalog, source, table)
    if not table.labels:
        catalog = replace(catalog, left_out=np.union1d(catalog.left_out, old.left_out))
    return replace(catalog, labels=_with_folds(catalog, old, table))


def carried_facts(new: Contents, old: Contents, places: Array, table: TableSettings) -> Contents:
    """`new`, with what the source store says of the labels and folds that it passed on."""
    if not table.labels:
        options = old.options | new.options
        if "where" in old.options and table.where:
            options["where"] = narrowed(old.options["where"], table.where)
        new = replace(new, skipped=old.skipped, options=options)
    before, after = old.labels.folds, new.labels.folds
    if _draws_folds(table, old) or before is None or after is None:
        return new
    return replace(new, folds=old.folds if np.array_equal(before[places], after) else None)


def without_drawn_folds(table: TableSettings, old: Contents) -> TableSettings:
    """The options, less those for folds that the source has drawn already."""
    return table if _draws_folds(table, old) else table.changed(folds=None)


def _draws_folds(table: TableSettings, old: Contents) -> bool:
    asked = {"count": table.folds, "group": table.group, "seed": table.seed}
    return bool(table.folds and (table.labels or _reads_target_again(table) or old.folds != asked))


def _reads_target_again(table: TableSettings) -> bool:
    return bool(table.target or table.target_type or table.multi_label or table.fill_target)


def _as_sheet(source: StoreRows) -> tuple[Sheet, str]:
    """The store's table, and the name of its ids there."""
    labels = source.contents.labels
    columns = labels.columns if labels.id_column else labels.beside({"id": labels.ids})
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
    return sheet, labels.id_column or "id"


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
    sheet, id_column = _as_sheet(source)
    chosen = chosen_rows(merge([sheet], [id_column]), table.where)
    left_out = digests(catalog.labels.ids[~chosen].tolist(), LEFT_OUT_FILE)
    return replace(catalog.take(np.flatnonzero(chosen)), left_out=left_out)


def _with_folds(catalog: Catalog, old: Contents, table: TableSettings) -> Labels:
    """Rows keep their folds, unless --folds draws new ones or a new table has its own."""
    labels, name = catalog.labels, find_column(FOLD, old.labels.columns)
    if name is None or table.no_target:
        return labels
    if table.folds:
        if table.labels or not old.folds:
            return labels
        columns = {other: cells for other, cells in labels.columns.items() if other != name}
        return replace(labels, columns=columns)
    if labels.folds is not None:
        return labels
    return replace(
        labels, columns=labels.columns | {name: old.labels.columns[name][catalog.files[:, 0]]}
    )
