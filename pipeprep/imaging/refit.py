"""A step that starts from a store's row: from its decoded values, as a reader would get them."""

import numpy as np
from PIL import Image

from pipeprep.imaging import bit_depth, codecs, pixels
from pipeprep.imaging.functions.transform import Function
from pipeprep.imaging.resample import resample
from pipeprep.model import conversions
from pipeprep.model.arrays import Array
from pipeprep.model.geometry import Geometry, Size, geometry_for
from pipeprep.model.recipe import Recipe


def row_values(payload: bytes, size: Size, recipe: Recipe) -> Array:
    values = np.empty((*size, recipe.depth), recipe.dtype)
    codecs.decode_into(values, payload, recipe.encoding)
    return values


def refitted(
    values: Array, before: Recipe, recipe: Recipe, transform: Function | None
) -> tuple[Array, Geometry, int]:
    """The new row, its geometry, and the conversions that it took. `before` made the values."""
    geometry, done = geometry_for(values.shape[:2], 1, recipe.size, recipe.fit), 0
    if (before.dtype, recipe.dtype) == ("uint16", "uint8"):
        if peak := bit_depth.faint_peak(values):
            raise bit_depth.crushed(peak)
        done |= conversions.NARROWED
    elif (before.dtype, recipe.dtype) == ("uint8", "uint16"):
        done |= conversions.WIDENED
    if before.mode == "rgba" and recipe.mode != "rgba":
        if not pixels.is_opaque(values):
            done |= conversions.FLATTENED
        values = pixels.as_array(pixels.on_white(values))
    if recipe.mode == "gray":
        values = pixels.as_array(pixels.to_gray(values))
    if not geometry.changes_nothing:
        values = _scaled(values, geometry, recipe)
    if before.dtype.startswith("float"):
        values = values.astype(recipe.dtype)
    values = pixels.to_depth(pixels.to_dtype(values, recipe.dtype), recipe.depth)
    row = pixels.padded(values, geometry)
    return transform(row) if recipe.transform and transform else row, geometry, done


def _scaled(values: Array, geometry: Geometry, recipe: Recipe) -> Array:
    box, size, depth = geometry.box, geometry.scaled_size, values.shape[2]
    if values.dtype.kind == "f":
        kernel = Image.Resampling[recipe.filter.upper()]
        images = (Image.fromarray(values[..., k].astype(np.float32)) for k in range(depth))
        planes = [np.asarray(image.resize(size[::-1], kernel, box)) for image in images]
        # The kernels overshoot at edges, and floats have no end to stop at.
        return np.dstack(planes).clip(values.min(), values.max())
    if recipe.mode == "rgba" or depth in (1, 3):
        return resample(values, box, size, recipe.filter, recipe.exact)
    # These are measurements, so the last is not transparency.
    return np.dstack([_scaled(plane, geometry, recipe) for plane in np.dsplit(values, depth)])
