"""`store.restore`: a mask of a row, put back on the original image."""

from typing import Any

import numpy as np

from pipeprep.imaging.nearest import restored
from pipeprep.model.arrays import Array
from pipeprep.model.errors import StoreError, UsageError
from pipeprep.model.geometry import geometry_for
from pipeprep.reader.pixels.source import PixelSource


def restore(mask: Any, pixels: PixelSource, row: Array) -> Array:
    """`mask` on the upright original of this row."""
    if row.ndim:
        raise UsageError("restore takes one row's position and its mask")
    ((stored, _, (own_row,)),) = pixels.origins(row[None])
    size = stored.contents.rows[["source_height", "source_width"]][own_row].tolist()
    if not all(size):
        raise StoreError(
            "this row was packed or resized by a version that did not record its original's size",
            advice="Pack the originals again, under a new name.",
        )
    values = np.asarray(mask)
    if values.ndim not in (2, 3) or not values.size:
        raise UsageError(f"restore takes one mask, (H, W) or (H, W, K), not {values.shape}")
    geometries = []
    for step in stored.contents.steps:
        geometries.append(geometry_for(size, 1, step.size, step.fit))
        size = geometries[-1].canvas_size
    return restored(values, geometries)
