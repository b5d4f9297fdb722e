"""A job's boxes: finding each image's, numbering their classes, and checking them together."""

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from pipeprep.config.option import Frame, flag
from pipeprep.config.pixel_options import BoxOptions
from pipeprep.config.settings import BuildSettings, PackSettings, VerifySettings
from pipeprep.fields import frames
from pipeprep.fields.boxes import records
from pipeprep.fields.boxes.asked import Asked
from pipeprep.fields.named_images import paired_by_name, places_of_samples
from pipeprep.fields.source import (
    FieldFiles,
    FieldValues,
    Inputs,
    ListFolder,
    Paired,
    TriedRows,
    changed_in_table,
    stored_entries,
)
from pipeprep.files.in_memory import held_in_memory
from pipeprep.files.listing import MISSING, Listing, Samples
from pipeprep.files.locations import location_from, relative_location
from pipeprep.files.resize_record import RECORD_NAME
from pipeprep.model.arrays import Array, locate, text_array
from pipeprep.model.conversions import ORIENTED
from pipeprep.model.errors import DataError, Fault, UsageError
from pipeprep.model.geometry import Geometry, Size
from pipeprep.model.labels import find_column
from pipeprep.model.recipe import Steps
from pipeprep.model.schema import Field
from pipeprep.model.wording import counted, listed
from pipeprep.store.contents import Contents
from pipeprep.tables.catalog import Catalog
from pipeprep.tables.merge import Table
from pipeprep.tables.readers import read_sheet


def boxes_for(given: Inputs) -> "BoxSource | None":
    settings = given.settings
    if not (isinstance(settings, PackSettings) and settings.boxes):
        refuse_options(settings, "--boxes")
        return None
    asked = Asked.of({option.name: getattr(settings, option.name) for option in fields(Asked)})
    if any(_is_same(table, settings.boxes) for table in settings.labels):
        own = asked.columns_in(read_sheet(asked.boxes, asked.text_encoding))
        # An image whose boxes are all of one class may have that as its label too.
        columns = [one for one in own if not find_column(one, settings.target + settings.stratify)]
    else:
        asked, columns = replace(asked, where=()), []
    return BoxSource(asked, given.source, columns, settings.mask_frame, given.parsed)


def refuse_options(settings: BuildSettings, needed: str) -> None:
    for option in fields(BoxOptions):
        if getattr(settings, option.name, None):
            raise UsageError(f"{flag(option.name)} needs {needed}")


def _is_same(one: str | Frame, other: str | Frame) -> bool:
    if isinstance(one, str) and isinstance(other, str):
        return relative_location(one, other) == "."
    return isinstance(one, Frame) and isinstance(other, Frame) and one.value is other.value


def recorded_boxes(
    how_found: dict[str, Any] | None, source: str, settings: VerifySettings
) -> "BoxSource | None":
    """Those that came from a DataFrame are compared only if it is given again."""
    if how_found is None and settings.boxes:
        raise UsageError("--boxes: this was made without boxes")
    if how_found is None or not (settings.boxes or how_found["boxes"]):
        return None
    location = settings.boxes or location_from(source, how_found["boxes"])
    asked = Asked.of(how_found | {"boxes": location})
    return BoxSource(asked, source, how_found["columns"], None, {})


def box_changes(contents: Contents, how_found: dict[str, Any], table: Table) -> list[Fault]:
    """For boxes whose table was one of --labels too."""
    columns = how_found["columns"]
    sheet = next((one for one in table.sheets if one.columns.keys() >= set(columns)), None)
    if sheet is None:
        return [Fault(f"the boxes' columns ({listed(columns)})", "are not all in the table")]
    found = Asked.of(how_found).in_sheet(sheet)
    places = locate(contents.labels.ids, text_array(found.names)).tolist()
    made = {
        place: (
            (one["source_height"], one["source_width"]),
            one["conversions"] & records.WAS_TURNED,
        )
        for place, one in zip(places, stored_entries(contents, BoxSource.name), strict=True)
        if how_found["resized"] and place >= 0
    }
    by_place = [*records.records_of(found, made)[0], records.NO_BOXES]  # The last is at place -1.
    now = held_in_memory(found.label, (by_place[place] for place in places))
    return changed_in_table(contents, BoxSource.name, now, table)


class BoxSource(FieldFiles):
    name = option = "boxes"
    a_file = "an annotation"
    is_target = reads_id_option = True
    class_option = "--box-class"

    def __init__(
        self, asked: Asked, source: str, columns: list[str], frame: str | None, parsed: Any
    ) -> None:
        """`columns` are its own, if its table is one of --labels too. `parsed` is from `Inputs`."""
        self._asked, self._frame, self.columns = asked, frame, tuple(columns)
        self._how_found = asked.to_json(source) | {"columns": columns}
        self._how_found["blank_rows"] = bool(columns) and asked.assume_empty
        self._parsed = parsed
        self._resized_by: Steps = ()
        self._notes: list[str] = []
        self._used: list[str] = []  # the classes that have a box
        self._is_like = False
        self.classes: list[str] = []

    def __getstate__(self) -> dict[str, Any]:
        """Workers have no use for a DataFrame or a COCO file."""
        return vars(self) | {"_asked": None, "_parsed": {}}

    def pair(
        self, listing: Listing, samples: Samples, ids: dict[int, str], list_folder: ListFolder
    ) -> Paired:
        found = self._asked.read(samples, listing, self._parsed.pop(self._asked.boxes, None))
        places, spare = places_of_samples(found.label, found.names, samples, listing)
        made, self._resized_by = {}, listing.resized.steps
        for sample in np.flatnonzero(places != MISSING).tolist() if listing.resized else ():
            if file := listing.resized.files.get(listing.names[samples.files[sample].max()]):
                size = file.source_height, file.source_width
                made[int(places[sample])] = size, file.conversions & ORIENTED
        contents, without_area = records.records_of(found, made)
        own = held_in_memory(found.label, [*contents, records.NO_BOXES], found.files)
        self.classes = found.classes
        self._used = [found.classes[number] for number in np.unique(found.class_of)]
        if found.crowds:
            self._notes.append(f"Left out {counted(found.crowds, 'crowd box', 'crowd boxes')}.")
        if without_area:
            self._notes.append(f"Left out {counted(without_area, 'box', 'boxes')} without area.")
        # --labels and --where have settled which rows of their own table need an image.
        return paired_by_name(own, places, [] if self.columns else spare, self._asked.assume_empty)

    def find_files(
        self, given: Inputs, samples: Samples, images: Catalog
    ) -> tuple[Catalog, Catalog]:
        images, own = super().find_files(given, samples, images)
        for field in given.like:
            if field.kind == self.name:
                self.classes, self._is_like = field.options["classes"], True
        if unknown := sorted(set(self._used).difference(self.classes)):
            raise DataError(
                f"the --like store's boxes have no class {listed(unknown)}",
                advice=f"Its classes: {listed(self.classes)}.",
            )
        return replace(images, notes=(*images.notes, *self._notes)), own

    def how_found(self) -> dict[str, Any]:
        return self._how_found | {"resized": bool(self._resized_by)}

    def field(self, image: Field, encodings: Sequence[str], old: Field | None) -> Field:
        """In an update the classes keep their numbers, even if one has no box now."""
        before = old.options["classes"] if old and not self._is_like else []
        options = {"classes": before if set(self.classes) <= set(before) else self.classes}
        options |= {"frame": self._frame} if self._frame else {}
        return Field(self.name, self.name, "float32", "raw", 5, None, options | {"items": True})

    def check_decoded(self, name: str, image_file: bytes, size: Size) -> None:
        frames.check_size_kept(name, image_file, size, self._frame)

    def decode(self, field: Field, files: Sequence[bytes], geometry: Geometry) -> FieldValues:
        record = self.record(files[0])
        if self._resized_by:
            boxes, found = records.on_resized(record, geometry, self._frame, self._resized_by)
            found |= records.WAS_TURNED * record.was_turned
        else:
            boxes, found = records.placed(record, geometry, self._frame)
        return FieldValues(boxes[:, None].astype(np.float32), found)

    def record(self, data: bytes) -> records.Record:
        """One of its files, with the classes numbered as in `classes`."""
        return records.Record.parse(data, self._number_of)

    @cached_property
    def _number_of(self) -> dict[int, int]:
        return {one: k for k, one in enumerate(records.class_digests(self.classes).tolist())}

    def for_output(self, field: Field, values: Array) -> Array:
        if (classes := field.options["classes"]) != self.classes:
            values = values.copy()
            values[:, 0, 4] = [classes.index(self.classes[int(k)]) for k in values[:, 0, 4]]
        return values

    def check(self, rows: TriedRows) -> None:
        frames.check_frames(rows, self.name)
        unclear = rows.conversions & records.ON_EITHER != 0
        if unclear.any() and not (rows.conversions & records.ON_ORIGINAL).any():
            raise DataError(
                "nothing shows whether the boxes were drawn before or after `pipeprep resize`",
                rows.faults(unclear, "has boxes that fit both the original and the resized image"),
                f"If before, pack the originals. If after, delete {RECORD_NAME} in the source.",
            )

    def classes_of(self, own: Catalog, row: int) -> set[str]:
        (file,) = own.files_of(row)
        boxes = self.record(file.place if file else records.NO_BOXES).boxes
        return {self.classes[int(number)] for number in boxes[:, 4]}
