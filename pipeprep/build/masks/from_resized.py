"""The masks that `resize` left beside its images."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pipeprep.build.fields import Decoded, MadeRows
from pipeprep.build.job import Job
from pipeprep.build.masks.from_files import MaskFiles, of_size
from pipeprep.files.listing import Listing, Samples
from pipeprep.imaging.codecs import decode_into
from pipeprep.imaging.mask_values import read_mask, replaced
from pipeprep.imaging.registry import open_picture
from pipeprep.model.arrays import Array, texts
from pipeprep.model.errors import BadImage, DataError, Fault
from pipeprep.model.geometry import Geometry
from pipeprep.model.masks import MASK, MaskRules
from pipeprep.model.schema import Field
from pipeprep.tables.catalog import Catalog
from pipeprep.tables.mask_files import MaskFolder
from pipeprep.tables.run_rows import run_files


class ResizedMasks(MaskFiles):
    """Their values have been through the options already; only the geometry is still to do."""

    def __init__(
        self, source: str, made: Field, pad: int | None, runs: tuple[str, str | None] | None
    ) -> None:
        """`runs` are --rle and --rle-class, if the table that `resize` read is given again."""
        rules = MaskRules.of(made)
        rules = rules if pad is None else replace(rules, mask_pad=pad)
        super().__init__(MaskFolder(source, source, f"_{MASK}.png"), rules, no_exif=True)
        self._made, self._runs = made, runs
        self.columns = tuple(filter(None, runs or ()))

    def find_sources(
        self, job: Job, listing: Listing, samples: Samples, images: Catalog
    ) -> tuple[Catalog, Catalog]:
        images, own = super().find_sources(job, listing, samples, images)
        if self._runs and images.field_rows and listing.resized:
            ids, recorded = texts(images.labels.ids), listing.resized.files
            hashes = run_files(images.field_rows, ids, *self._runs).tokens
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

    def how_found(self, job: Job) -> dict[str, Any]:
        runs, classes = self._runs or (None, None)
        return super().how_found(job) | {"rle": runs, "rle_class": classes}

    def _look_at_headers(self, own: Catalog) -> None:
        self.deep = self._made.dtype == "uint16"

    def decode(self, field: Field, files: Sequence[bytes], geometry: Geometry) -> Decoded:
        return Decoded(of_size(self._stored_values(files[0]), geometry.source_size))

    def check(self, rows: MadeRows) -> None:
        """`resize` has checked them."""

    def _stored_values(self, data: bytes) -> Array:
        if not self.rules.channel_axis:
            return replaced(read_mask(data)[0], ())
        picture, depth = open_picture(data), self._made.depth  # It checks the PNG's checksums.
        # More planes than a PNG has channels lie side by side.
        width = picture.width // depth if depth > 4 else picture.width
        values = np.empty((picture.height, width, depth), self._made.dtype)
        try:
            decode_into(values, data, "png")
        except (OSError, ValueError):
            raise BadImage("changed since `pipeprep resize` wrote it") from None
        return values
