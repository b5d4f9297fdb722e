"""Masks from the run lengths in a table."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pipeprep.fields.mask.rules import MaskRules, mask_field
from pipeprep.files.listing import Listing, Samples, default_ids
from pipeprep.imaging.orientation import upright
from pipeprep.model.arrays import text_array, texts
from pipeprep.model.errors import DataError, UsageError
from pipeprep.model.geometry import Geometry, Size, swaps_axes
from pipeprep.model.labels import Labels
from pipeprep.fields.mask.run_lengths import from_rle, has_runs
from pipeprep.model.schema import Field
from pipeprep.model.wording import listed
from pipeprep.fields.source import Decoded, MadeRows
from pipeprep.packing.job import Job
from pipeprep.fields.mask.findings import FRAME_UNCLEAR
from pipeprep.fields.mask.source import MaskKind, samples_of_rows
from pipeprep.tables.catalog import Catalog
from pipeprep.fields.mask.run_rows import plane_names, run_files


class RunLengths(MaskKind):
    counts_pixels = True

    def __init__(self, runs: str, classes: str | None, rules: MaskRules) -> None:
        self._runs, self._classes, self.rules = runs, classes, rules
        self.columns = (runs, classes) if classes else (runs,)

    def find_sources(
        self, job: Job, listing: Listing, samples: Samples, images: Catalog
    ) -> tuple[Catalog, Catalog]:
        if images.field_rows is None:
            raise UsageError("--rle needs a table: add --labels FILE")
        files = run_files(images.field_rows, texts(images.labels.ids), self._runs, self._classes)
        if self._classes:
            planes = _planes(plane_names(images.field_rows.table, self._classes), job)
            self.rules = replace(self.rules, classes=planes, channel_axis=True)
        if job.is_resize:  # A folder names its files after the source's, not after a table.
            names = text_array(default_ids(samples))[samples_of_rows(samples, images)]
            images = replace(images, labels=Labels(names))
        own = Catalog(files, np.arange(len(images))[:, None], images.labels)
        return images, own

    def how_found(self, job: Job) -> dict[str, Any]:
        return {"rle": self._runs, "rle_class": self._classes}

    def working_bytes(self, field: Field, files: Sequence[bytes], size: Size) -> int:
        """The planes, a turned or reordered copy of them, and one plane's passing arrays."""
        return size[0] * size[1] * (2 * field.depth + 3)

    def decode(self, field: Field, files: Sequence[bytes], geometry: Geometry) -> Decoded:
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
        return Decoded(values, FRAME_UNCLEAR if is_unclear else 0)

    def check(self, rows: MadeRows) -> None:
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


def _planes(names: list[str], job: Job) -> list[str]:
    """Those of the --like store, if it has any, so that a plane means the same in both."""
    field = mask_field(job.like.schema) if job.like else None
    like = MaskRules.of(field) if field else MaskRules()
    if not (like.channel_axis and like.classes):
        return names
    if unknown := [name for name in names if name not in like.classes]:
        raise DataError(
            f"the --like store's masks have no plane for {listed(unknown)}",
            advice=f"Its classes: {listed(like.classes)}.",
        )
    return like.classes
