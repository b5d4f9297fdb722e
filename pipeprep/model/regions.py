"""Rows that are cut out of an image.

A row is a file and a *region* of it. The region is cut out first, and from there on it stands for
the image.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.geometry import FULL, Geometry, Size, geometry_for, swaps_axes
from pipeprep.model.recipe import Recipe

Region = tuple[int, int, int, int]  # left, top, right and bottom in the upright original
BLANK, NO_BOXES = "is blank", "has no boxes"  # why a tile or a file gives no row


class Cutout(NamedTuple):
    region: Region
    least: Size  # of the file's regions. It sets the one scale at which the file is decoded.


def size_of(region: Region) -> Size:
    left, top, right, bottom = region
    return bottom - top, right - left


def all_of(size: Size) -> Region:
    return 0, 0, size[1], size[0]


def cutouts_of(regions: Array) -> list[Cutout]:
    """`regions` are all those of one file, (K, 4)."""
    width, height = (regions[:, 2:] - regions[:, :2]).min(axis=0).tolist()
    return [Cutout(tuple(region), (height, width)) for region in regions.tolist()]


def bounds_of(regions: Iterable[Region]) -> Region:
    lefts, tops, rights, bottoms = zip(*regions, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def shifted(region: Region, within: Region) -> Region:
    """Counted from the corner of another."""
    x, y = within[:2]
    return region[0] - x, region[1] - y, region[2] - x, region[3] - y


def scaled(region: Region, eighths: int) -> Region:
    """The pixels that it touches at a smaller scale."""
    left, top, right, bottom = (edge * eighths / FULL for edge in region)
    return int(left), int(top), math.ceil(right), math.ceil(bottom)


def tiles_of(size: Size, recipe: Recipe) -> Array:
    """(K, 4) regions, line by line. The last in each direction moves in to end at the edge."""
    assert recipe.tile
    tops, lefts = (
        np.append(np.arange(0, length - side, side - recipe.overlap), max(0, length - side))
        for length, side in zip(size, recipe.tile, strict=True)
    )
    corners = np.dstack(np.meshgrid(lefts, tops)).reshape(-1, 2)
    return np.hstack([corners, np.minimum(corners + recipe.tile[::-1], size[::-1])])


def around(boxes: Array, size: Size, margin: float) -> Array:
    """(K, 4) regions of whole pixels, at least one, that hold the boxes and their margins."""
    starts, ends, limit = boxes[:, :2].astype(float), boxes[:, 2:4].astype(float), size[::-1]
    room = margin * (ends - starts) - 0.01  # Rounding errors must not add a pixel.
    first = np.floor(starts - room).clip(0, np.subtract(limit, 1))
    return np.hstack([first, np.ceil(ends + room).clip(first + 1, limit)]).astype(np.int64)


def cutting(area: Region, region: Region) -> Geometry:
    """From an area of an upright original, usually all of it, to a region there."""
    return Geometry(1, size_of(area), shifted(region, area), size_of(region), size_of(region))


@lru_cache(maxsize=256)
def fitting(stored_size: Size, orientation: int, recipe: Recipe) -> Geometry:
    """From a file, or the region cut from it, to the row of a chain's first step."""
    if not recipe.tile:
        return geometry_for(stored_size, orientation, recipe.size, recipe.fit)
    # An image that is smaller than a tile keeps the scale of the others, in the tile's corner.
    whole, canvas = geometry_for(stored_size, orientation, None, ""), recipe.size or recipe.tile
    height, width = (max(1, round(side * canvas[0] / recipe.tile[0])) for side in whole.source_size)
    return whole._replace(scaled_size=(height, width), canvas_size=canvas, is_centred=False)


def chain_from(first: Geometry, later_steps: Iterable[Recipe]) -> list[Geometry]:
    """Each step starts from the canvas of the one before."""
    chain = [first]
    for step in later_steps:
        chain.append(geometry_for(chain[-1].canvas_size, 1, step.size, step.fit))
    return chain


def as_stored(region: Region, upright_size: Size, orientation: int) -> Region:
    """Where a region lies in pixels that are yet to be turned."""
    (left, top, right, bottom), (height, width) = region, upright_size
    if orientation in (2, 3, 6, 7):
        left, right = width - right, width - left
    if orientation in (3, 4, 7, 8):
        top, bottom = height - bottom, height - top
    return (top, left, bottom, right) if swaps_axes(orientation) else (left, top, right, bottom)
