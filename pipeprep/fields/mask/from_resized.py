"""The masks that `resize` left beside its images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeprep.fields.mask.findings import looks_in
from pipeprep.fields.mask.from_files import MaskFiles, of_size
from pipeprep.fields.mask.from_runs import Runs, run_files
from pipeprep.fields.mask.pairing import MaskFolder
from pipeprep.fields.mask.rules import MASK, MaskRules, Pairs
from pipeprep.fields.mask.values import read_mask, replaced
from pipeprep.fields.source import FieldValues, Inputs, TriedRows
from pipeprep.files.listing import Listing, Samples
from pipeprep.imaging.codecs import decode_into
from pipeprep.imaging.registry import open_picture
from pipeprep.model.arrays import Array, texts
from pipeprep.model.errors import BadImage, DataError, Fault
from pipeprep.model.geometry import Geometry, Size
from pipeprep.model.schema import Field
from pipeprep.tables.catalog import Catalog


def has_values_as_drawn(made: Field) -> bool:
    """Whether `resize` changed no value and added none, so that a threshold or map can follow."""
    return made.options.keys() <= {"mask_frame", "channel_axis"}


class ResizedMasks(MaskFiles):
    def __init__(
        self,
        source: str,
        made: Field,
        rules: MaskRules,
        pairs: Pairs,
        runs: Runs | None,
    ) -> None:
        """`runs` are there if the table that `resize` read is given again."""
        super().__init__(MaskFolder(source, source, f"_{MASK}.png"), rules, True, pairs)
        self._made, self._runs, self._was_checked = made, runs, False
        self.columns = runs.columns if runs else ()

    def find_files(
        self, given: Inputs, samples: Samples, images: Catalog
    ) -> tuple[Catalog, Catalog]:
        listing = given.listing
        images, own = super().find_files(given, samples, images)
        if listing.resized:
            records = listing.resized.files
            bits = [records[name].conversions for name in own.listing.names if name in records]
            self._was_checked = bool(looks_in(np.array(bits, np.uint32)).any())
        if self._runs and images.field_rows and listing.resized:
            ids, recorded = texts(images.labels.ids), listing.resized.files
            hashes = run_files(images.field_rows, ids, self._runs).tokens
            files = own.files_of_rows(np.arange(len(own)))
            stale = [
                Fault(name, "has other runs in the table")
                for name, (file,), now in zip(ids, files, hashes, strict=True)
                if file and file.name in recorded and recorded[file.name].source != now
            ]
            if stale:
                advice = "Run `pipeprep resize` again."
                raise DataError(f"the masks in {listing.tree.label} are out of date", stale, advice)
        return images, own

    def how_found(self) -> dict[str, Any]:
        runs = self._runs.recorded() if self._runs else {"rle": None, "rle_class": None}
        return super().how_found() | runs

    def _look_at_headers(self, masks: Listing) -> None:
        if has_values_as_drawn(self._made):
            super()._look_at_headers(masks)
        else:
            self.deep = self._made.dtype == "uint16"

    def decode(self, field: Field, files: Sequence[bytes], geometry: Geometry) -> FieldValues:
        values, _, found = self._read(files[0])
        return FieldValues(of_size(values, geometry.source_size), found)

    def check(self, rows: TriedRows) -> None:
        """What `resize` accepted is not asked about again, unless it is changed now."""
        is_changed = self.rules.mask_threshold or self.rules.mask_map
        if has_values_as_drawn(self._made) and (is_changed or not self._was_checked):
            super().check(rows)

    def _read(self, data: bytes, size: Size | None = None) -> tuple[Array, int, int]:
        if has_values_as_drawn(self._made):
            return super()._read(data, size)
        if self.rules.channel_axis:
            return self._planes(data), 1, 0
        return replaced(read_mask(data)[0], ()), 1, 0

    def _planes(self, data: bytes) -> Array:
        picture, depth = open_picture(data), self._made.depth  # It checks the PNG's checksums.
        # More planes than a PNG has channels lie side by side.
        width = picture.width // depth if depth > 4 else picture.width
        values = np.empty((picture.height, width, depth), self._made.dtype)
        try:
            decode_into(values, data, "png")
        except (OSError, ValueError):
            raise BadImage("changed since `pipeprep resize` wrote it") from None
        return values
