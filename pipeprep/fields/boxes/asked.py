"""Which boxes were asked for, and reading them with the reader of their format."""

import os
from dataclasses import dataclass, replace
from typing import Any, Self

from pipeprep.config.option import Frame
from pipeprep.config.settings import TableSettings
from pipeprep.fields.boxes import from_table
from pipeprep.fields.boxes.annotations import Annotations, of_coco
from pipeprep.fields.boxes.from_folder import read_folder
from pipeprep.fields.coco import Coco, is_coco, read_coco
from pipeprep.fields.named_images import samples_named
from pipeprep.files import urls
from pipeprep.files.listing import Listing, Samples
from pipeprep.files.locations import ARCHIVE_SUFFIXES, open_tree, way_to
from pipeprep.model.errors import UsageError
from pipeprep.model.labels import find_column
from pipeprep.tables.merge import merge
from pipeprep.tables.readers import read_sheet
from pipeprep.tables.readers.contract import Sheet
from pipeprep.tables.rows.matching import NO_FILE, Matcher, choose_id_columns


@dataclass(frozen=True)
class Asked:
    """The options of these names."""

    boxes: str | Frame
    box_columns: tuple[str, ...]
    box_format: str | None
    box_class: str | None
    id: str | None
    text_encoding: str | None
    assume_empty: bool
    where: tuple[str, ...]  # none, unless its table is one of --labels too

    def to_json(self, source: str) -> dict[str, Any]:
        location = way_to(self.boxes, source) if isinstance(self.boxes, str) else None
        lists = {"box_columns": list(self.box_columns), "where": list(self.where)}
        return vars(self) | lists | {"boxes": location}

    @classmethod
    def of(cls, values: dict[str, Any]) -> Self:
        return cls(**{name: values[name] for name in cls.__dataclass_fields__})

    @property
    def is_table(self) -> bool:
        if isinstance(self.boxes, Frame):
            return True
        # In an archive or a bucket, only its extension tells a file from a folder.
        name = urls.redacted(self.boxes)
        is_file = os.path.isfile(name) or bool(
            os.path.splitext(name)[1] and not os.path.isdir(name)
        )
        return is_file and not (is_coco(name) or name.lower().endswith(ARCHIVE_SUFFIXES))

    def _flat(self, sheet: Sheet) -> tuple[Sheet, from_table.BoxColumns]:
        return from_table.with_box_columns(sheet, self.box_columns, self.box_format, self.box_class)

    def in_sheet(self, sheet: Sheet) -> Annotations:
        flat, columns = self._flat(sheet)
        table = merge([flat])
        return from_table.read_table(table, columns, bool(self.box_class), self.where)

    def columns_in(self, sheet: Sheet) -> list[str]:
        """Those that hold the boxes."""
        flat, columns = self._flat(sheet)
        return [name for name in sheet.columns if name in columns.names or name not in flat.columns]

    def read(self, samples: Samples, listing: Listing, coco: Coco | None) -> Annotations:
        """`coco` is the file, if another field has parsed it already."""
        if isinstance(self.boxes, str) and self.boxes.lower().endswith((".xml", ".yaml")):
            raise UsageError("for VOC or YOLO, --boxes is the folder with a file for each image")
        if self.is_table:
            return self._in_table(samples, listing)
        if self.box_columns or self.box_class:
            raise UsageError("--box-columns and --box-class are for boxes in a table")
        location = str(self.boxes)
        if is_coco(location):
            found = of_coco(coco or read_coco(location, self.text_encoding))
        else:
            found = read_folder(
                open_tree(location, self.text_encoding),
                self.text_encoding,
                lambda names: samples_named(names, samples, listing) != NO_FILE,
            )
        return replace(found, box_format=self.box_format or found.box_format)

    def _in_table(self, samples: Samples, listing: Listing) -> Annotations:
        sheet = read_sheet(self.boxes, self.text_encoding)
        # --id may be meant for --labels alone.
        is_ours = self.id and ("{" in self.id or find_column(self.id, sheet.columns))
        naming = TableSettings(id=self.id if is_ours else None)
        # Where files are called 1.jpg and so on, a column of numbers would name some.
        own = {name: sheet.columns[name] for name in self.columns_in(sheet)}
        others = {name: cells for name, cells in sheet.columns.items() if name not in own}
        (named,) = choose_id_columns(
            [replace(sheet, columns=others or own)], naming, samples, Matcher(samples, listing.tree)
        )
        return self.in_sheet(replace(named, columns=named.columns | own))
