"""Masks from the run lengths in a table.

The runs become one small file for each image, so that they are a source like any other. The file is
JSON: pairs of a class that has runs and its cells. Without --rle-class the class is "".
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from pipeprep.fields.frames import FRAME_UNCLEAR, check_size_kept, drawn_size
from pipeprep.fields.mask.rules import MASK, MaskRules
from pipeprep.fields.mask.run_lengths import disorder, from_rle, has_runs, too_long_if_relative
from pipeprep.fields.mask.source import MaskSource, planes_for, those_given
from pipeprep.fields.source import FieldValues, Inputs, TriedRows, changed_in_table, samples_of_rows
from pipeprep.files.in_memory import held_in_memory
from pipeprep.files.listing import Listing, Samples, default_ids
from pipeprep.imaging.orientation import upright
from pipeprep.model.arrays import text_array, texts
from pipeprep.model.errors import DataError, Fault, UsageError
from pipeprep.model.geometry import Geometry, Size
from pipeprep.model.labels import Labels, find_column, named_column
from pipeprep.model.schema import Field
from pipeprep.model.wording import counted, printable
from pipeprep.store.contents import Contents
from pipeprep.tables.catalog import Catalog
from pipeprep.tables.merge import Table

_RELATIVE = b" relative"  # It ends such a file, as the same numbers then make another mask.
_NOT_RELATIVE = 4  # among a row's conversions: its runs would then go past its end


class Runs(NamedTuple):
    """The options, as a store records them."""

    rle: str
    rle_class: str | None = None
    rle_relative: bool = False
    blank_rows: bool = False  # by --assume-empty

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.rle, self.rle_class)))

    def recorded(self) -> dict[str, Any]:
        return {"rle": self.rle, "rle_class": self.rle_class} | those_given(self._asdict())

    def cells(self, table: Table) -> list[str]:
        return table.columns[named_column(self.rle, table.columns, "--rle")]

    def classes(self, table: Table) -> list[str]:
        if not self.rle_class:
            return [""] * len(table.ids)
        return table.columns[named_column(self.rle_class, table.columns, "--rle-class")]

    def stop(self, unlisted: list[str], may_be_relative: bool) -> DataError:
        """One stop names all that is unsettled."""
        doubts = {}
        if unlisted:
            doubts["--assume-empty"] = (
                f"the table and the images do not match: {counted(len(unlisted), 'image')} "
                "without a row",
                "An image without a row is then empty; to leave it out, give --subset instead.",
            )
        if may_be_relative:
            doubts["--rle-relative"] = (
                f"the starts in {printable(self.rle)} do not rise, so they may be relative",
                "Each start then counts from the end of the run before. Otherwise, sort the runs.",
            )
        headlines, effects = zip(*doubts.values(), strict=True)
        advice = "\n".join(["Add:", "  " + " ".join(doubts), *effects])
        faults = [Fault(name, "has no row") for name in unlisted]
        return DataError("; and ".join(headlines), faults, advice)


class RunLengths(MaskSource):
    def __init__(self, runs: Runs, rules: MaskRules) -> None:
        self._runs, self.rules, self.columns = runs, rules, runs.columns
        self._is_unsorted = False  # If so, only the images' sizes can show that it is not relative.

    def check_table(self, table: Table, unlisted: list[str]) -> None:
        runs = self._runs
        goes_back, overlaps = (False, 0) if runs.rle_relative else disorder(runs.cells(table))
        self._is_unsorted = goes_back and not overlaps
        # One cell whose runs overlap is reported with its image, which --skip-bad can leave out.
        may_be_relative = goes_back and overlaps > 1
        if unlisted or may_be_relative:
            raise runs.stop(unlisted, may_be_relative)

    def find_files(
        self, given: Inputs, samples: Samples, images: Catalog
    ) -> tuple[Catalog, Catalog]:
        if images.field_rows is None:
            raise UsageError("--rle needs a table: add --labels FILE")
        runs, table = self._runs, images.field_rows
        files = run_files(table, texts(images.labels.ids), runs)
        if runs.rle_class:  # By the whole table, so that every part of it gets the same planes.
            origin = f"--rle-class {printable(runs.rle_class)}"
            planes = planes_for(runs.classes(table), given.like, origin)
            self.rules = replace(self.rules, classes=planes, channel_axis=True)
        if given.keeps_file_names:  # They are the source's, and not a table's ids.
            names = text_array(default_ids(samples))[samples_of_rows(samples, images)]
            images = replace(images, labels=Labels(names))
        return images, Catalog(files, np.arange(len(images))[:, None], images.labels)

    def how_found(self) -> dict[str, Any]:
        return self._runs.recorded()

    def working_bytes(self, field: Field, files: Sequence[bytes], size: Size) -> int:
        """The planes, a turned or reordered copy of them, and one plane's passing arrays."""
        return size[0] * size[1] * (2 * field.depth + 3)

    def check_decoded(self, name: str, image_file: bytes, size: Size) -> None:
        check_size_kept(name, image_file, size, self.rules.mask_frame)

    def decode(self, field: Field, files: Sequence[bytes], geometry: Geometry) -> FieldValues:
        rules, cells = self.rules, _cells_in(files[0])
        orientation = 1 if rules.mask_frame == "upright" else geometry.orientation
        size = drawn_size(None, geometry, orientation)
        planes = [
            from_rle(cells.get(name, ()), size, str(rules.rle_order), self._runs.rle_relative)
            for name in rules.classes or [""]
        ]
        is_unclear = orientation != 1 and not rules.mask_frame and any(map(np.any, planes))
        values = upright(np.moveaxis(np.array(planes), 0, 2), orientation)
        unsorted = chain(*cells.values()) if self._is_unsorted else ()
        is_absolute = any(too_long_if_relative(cell, size) for cell in unsorted)
        return FieldValues(values, FRAME_UNCLEAR * is_unclear | _NOT_RELATIVE * is_absolute)

    def check(self, rows: TriedRows) -> None:
        if self._is_unsorted and rows.is_new.all() and not (rows.conversions & _NOT_RELATIVE).any():
            raise self._runs.stop([], may_be_relative=True)
        if (unclear := rows.conversions & FRAME_UNCLEAR != 0).any():
            raise DataError(
                "run lengths cannot show whether they count an image's pixels as stored or upright",
                rows.faults(unclear, "has an image that is turned by its EXIF tag"),
                "If as a viewer shows them, add --mask-frame upright. If as stored, add --no-exif, "
                "or --mask-frame stored to turn both. Check with `pipeprep info --preview`.",
            )

    def classes_of(self, own: Catalog, row: int) -> set[str]:
        (file,) = own.files_of(row)
        by_class = _cells_in(own.listing.tree.read(file)) if file else {}
        return {name for name, cells in by_class.items() if any(map(has_runs, cells))}


def _cells_in(file: bytes) -> dict[str, list[str]]:
    return dict(json.loads(file.removesuffix(_RELATIVE)))


def run_files(table: Table, ids: Sequence[str], runs: Runs) -> Listing:
    """A file for each of `ids`, in their order. The order of the table's rows does not show."""
    classes = runs.rle_class
    cells, names = runs.cells(table), runs.classes(table)
    by_id: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for row in table.chosen.nonzero()[0].tolist():
        row_id, name, cell = table.ids[row], names[row], cells[row]
        if classes and not name and cell not in ("", "-1"):
            raise DataError(f"{table.where(row)} has runs and no {printable(classes)}; fill it in")
        if cell and (name or not classes):
            by_id[row_id][name].append(cell)
    by_row = (sorted((name, sorted(own)) for name, own in by_id[one].items()) for one in ids)
    ending = _RELATIVE * runs.rle_relative
    return held_in_memory("in the table", (json.dumps(one).encode() + ending for one in by_row))


def run_changes(
    contents: Contents, how_found: dict[str, Any], table: Table
) -> tuple[list[Fault], list[str]]:
    columns = [name for name in (how_found.get("rle"), how_found.get("rle_class")) if name]
    if lost := [name for name in columns if not find_column(name, table.columns)]:
        changes = [Fault(f"column {name}", "was removed from the table") for name in lost]
        return changes, [name for name in columns if name not in lost]
    if not columns or "masks" in how_found:  # With both, it came from a resized folder's files.
        return [], columns
    now = run_files(table, texts(contents.labels.ids), Runs(**how_found))
    return changed_in_table(contents, MASK, now, table), columns
