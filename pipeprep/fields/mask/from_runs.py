"""Masks from the run lengths in a table.

The runs become one small file for each image, so that they are a source like any other. The file is
JSON: pairs of a class that has runs and its cells. Without --rle-class the class is "".
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from pipeprep.fields.frames import FRAME_UNCLEAR, check_size_kept
from pipeprep.fields.mask.rules import MASK, MaskRules, mask_field
from pipeprep.fields.mask.run_lengths import from_rle, has_runs
from pipeprep.fields.mask.source import MaskSource
from pipeprep.fields.source import FieldValues, Inputs, TriedRows, samples_of_rows, stored_hashes
from pipeprep.files.in_memory import InMemory
from pipeprep.files.listing import Listing, Samples, default_ids, natural_order
from pipeprep.files.tree import File
from pipeprep.imaging.orientation import upright
from pipeprep.model import limits
from pipeprep.model.arrays import text_array, texts
from pipeprep.model.errors import DataError, Fault, UsageError
from pipeprep.model.geometry import Geometry, Size, swaps_axes
from pipeprep.model.labels import Labels, find_column, named_column
from pipeprep.model.schema import Field, Schema
from pipeprep.model.wording import counted, listed, printable
from pipeprep.store.contents import Contents
from pipeprep.tables.catalog import Catalog
from pipeprep.tables.merge import Table
from pipeprep.tables.rows.field_columns import FieldRows


class RunLengths(MaskSource):
    def __init__(self, runs: str, classes: str | None, rules: MaskRules) -> None:
        self._runs, self._classes, self.rules = runs, classes, rules
        self.columns = (runs, classes) if classes else (runs,)

    def find_files(
        self, given: Inputs, samples: Samples, images: Catalog
    ) -> tuple[Catalog, Catalog]:
        if images.field_rows is None:
            raise UsageError("--rle needs a table: add --labels FILE")
        files = run_files(images.field_rows, texts(images.labels.ids), self._runs, self._classes)
        if self._classes:
            planes = _planes(_plane_names(images.field_rows.table, self._classes), given.like)
            self.rules = replace(self.rules, classes=planes, channel_axis=True)
        if given.keeps_file_names:  # They are the source's, and not a table's ids.
            names = text_array(default_ids(samples))[samples_of_rows(samples, images)]
            images = replace(images, labels=Labels(names))
        return images, Catalog(files, np.arange(len(images))[:, None], images.labels)

    def how_found(self) -> dict[str, Any]:
        return {"rle": self._runs, "rle_class": self._classes}

    def working_bytes(self, field: Field, files: Sequence[bytes], size: Size) -> int:
        """The planes, a turned or reordered copy of them, and one plane's passing arrays."""
        return size[0] * size[1] * (2 * field.depth + 3)

    def check_decoded(self, name: str, image_file: bytes, size: Size) -> None:
        check_size_kept(name, image_file, size, self.rules.mask_frame)

    def decode(self, field: Field, files: Sequence[bytes], geometry: Geometry) -> FieldValues:
        rules, cells = self.rules, dict(json.loads(files[0]))
        orientation = 1 if rules.mask_frame == "upright" else geometry.orientation
        height, width = geometry.source_size
        size = (width, height) if swaps_axes(orientation) else (height, width)
        planes = [
            from_rle(cells.get(name, ()), size, str(rules.rle_order))
            for name in rules.classes or [""]
        ]
        is_unclear = orientation != 1 and not rules.mask_frame and any(map(np.any, planes))
        values = upright(np.moveaxis(np.array(planes), 0, 2), orientation)
        return FieldValues(values, FRAME_UNCLEAR if is_unclear else 0)

    def check(self, rows: TriedRows) -> None:
        if (unclear := rows.conversions & FRAME_UNCLEAR != 0).any():
            raise DataError(
                "run lengths cannot show whether they count an image's pixels as stored or upright",
                rows.faults(unclear, "has an image that is turned by its EXIF tag"),
                "If as a viewer shows them, add --mask-frame upright. If as stored, add --no-exif, "
                "or --mask-frame stored to turn both. Check with `pipeprep info --preview`.",
            )

    def classes_of(self, own: Catalog, row: int) -> set[str]:
        (file,) = own.files_of(row)
        by_class = json.loads(own.listing.tree.read(file)) if file else []
        return {name for name, cells in by_class if any(map(has_runs, cells))}


def _planes(names: list[str], schema: Schema) -> list[str]:
    """Those of the --like store, if it has any, so that a plane means the same in both."""
    field = mask_field(schema)
    like = MaskRules.of(field) if field else MaskRules()
    if not (like.channel_axis and like.classes):
        return names
    if unknown := [name for name in names if name not in like.classes]:
        raise DataError(
            f"the --like store's masks have no plane for {listed(unknown)}",
            advice=f"Its classes: {listed(like.classes)}.",
        )
    return like.classes


def run_files(rows: FieldRows, ids: Sequence[str], runs: str, classes: str | None) -> Listing:
    """A file for each of `ids`, in their order. The order of the table's rows does not show."""
    table = rows.table
    cells = table.columns[named_column(runs, table.columns, "--rle")]
    names = _class_cells(table, classes) if classes else [""] * len(cells)
    by_id: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for row in rows.chosen.nonzero()[0].tolist():
        row_id, name, cell = table.ids[row], names[row], cells[row]
        if classes and not name and cell not in ("", "-1"):
            raise DataError(f"{table.where(row)} has runs and no {printable(classes)}; fill it in")
        if cell and (name or not classes):
            by_id[row_id][name].append(cell)
    listing = Listing(InMemory("in the table"))
    for row_id in ids:
        content = json.dumps(sorted((name, sorted(own)) for name, own in by_id[row_id].items()))
        data = content.encode()
        listing.add(File("", len(data), data), xxh3_64_intdigest(data))
    return listing


def _plane_names(table: Table, classes: str) -> list[str]:
    """The classes of the whole table, so that every part of it gets the same planes."""
    names = sorted(set(_class_cells(table, classes)) - {""})
    if not 0 < len(names) <= limits.CHANNELS:
        raise DataError(
            f"--rle-class {printable(classes)} has {counted(len(names), 'class', 'classes')}, "
            f"and a mask can have 1 to {limits.CHANNELS} planes",
            advice="Without --rle-class, all the runs of an image make one mask.",
        )
    return [names[k] for k in natural_order(names)]


def _class_cells(table: Table, classes: str) -> list[str]:
    return table.columns[named_column(classes, table.columns, "--rle-class")]


def run_changes(
    contents: Contents, how_found: dict[str, Any], rows: FieldRows
) -> tuple[list[Fault], list[str]]:
    columns = [name for name in (how_found.get("rle"), how_found.get("rle_class")) if name]
    if lost := [name for name in columns if not find_column(name, rows.table.columns)]:
        changes = [Fault(f"column {name}", "was removed from the table") for name in lost]
        return changes, [name for name in columns if name not in lost]
    if not columns or "masks" in how_found:  # With both, it came from a resized folder's files.
        return [], columns
    ids, listed_now = texts(contents.labels.ids), set(rows.table.ids)
    hashes = run_files(rows, ids, how_found["rle"], how_found["rle_class"]).tokens
    return [
        Fault(name, "has its mask changed in the table")
        for name, now, then in zip(ids, hashes, stored_hashes(contents, MASK).tolist(), strict=True)
        if now != then and name in listed_now
    ], columns
