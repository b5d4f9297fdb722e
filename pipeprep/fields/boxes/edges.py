"""Moving boxes. Their first four columns are edges: the pixel (0, 0) is the box 0, 0, 1, 1."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.geometry import Geometry, Size, swaps_axes

LEAST_LEFT = 0.25  # of a box's area, for it to be kept when it is cut
CLIPPED_SHIFT = 16  # From this bit on, a row's `conversions` count the boxes that were clipped.


def as_edges(numbers: Array, box_format: str) -> Array:
    first, second = numbers[:, :2], numbers[:, 2:]
    if box_format == "cxcywh":
        first = first - second / 2
    return numbers if box_format == "xyxy" else np.hstack([first, first + second])


def turned(boxes: Array, orientation: int, upright_size: Size) -> Array:
    """From the stored pixels to the upright ones."""
    if orientation == 1:
        return boxes
    (height, width), (left, top, right, bottom, classes) = upright_size, boxes.T
    if swaps_axes(orientation):
        left, top, right, bottom = top, left, bottom, right
    if orientation in (2, 3, 6, 7):
        left, right = width - right, width - left
    if orientation in (3, 4, 7, 8):
        top, bottom = height - bottom, height - top
    return np.column_stack([left, top, right, bottom, classes])


def moved(boxes: Array, matrix: Array, size: Size) -> Array:
    """Each around its moved corners, and cut to a picture of this size."""
    linear, xy = matrix[:, :2].T, boxes[:, :2].astype(float)
    half_sides = (boxes[:, 2:4] - xy) / 2
    middles, reach = (xy + half_sides) @ linear + matrix[:, 2], half_sides @ np.abs(linear)
    return _cut(np.concatenate([middles - reach, middles + reach, boxes[:, 4:]], axis=1), size)


def clipped(boxes: Array, size: Size) -> Array:
    cut = boxes.copy()
    cut[:, :4] = np.minimum(np.maximum(boxes[:, :4], 0), size[::-1] * 2)
    return cut


def _cut(boxes: Array, size: Size, most_area: float = np.inf) -> Array:
    """What is left of a box is weighed against its area, or `most_area` if that is less."""
    cut = clipped(boxes, size)
    kept: Array = cut[_areas(cut) > np.minimum(_areas(boxes), most_area) * (LEAST_LEFT - 1e-9)]
    return kept.astype(np.float32)


def _areas(boxes: Array) -> Array:
    widths, heights = np.maximum(boxes[:, 2:4] - boxes[:, :2], 0).T
    return np.asarray(widths * heights)


def scaled_in_graph(boxes: Any, matrix: Any, size: Size, tf: Any) -> Any:
    """As `moved`, for a matrix that only scales and shifts."""
    corners = tf.reshape(boxes[:, :4], (-1, 2, 2)) * tf.linalg.diag_part(matrix) + matrix[:, 2]
    cut = tf.minimum(tf.maximum(corners, 0), size[::-1])
    shares = tf.reduce_prod((cut[:, 1] - cut[:, 0]) / (corners[:, 1] - corners[:, 0]), axis=1)
    return tf.concat([tf.reshape(cut, (-1, 4)), boxes[:, 4:]], 1)[shares >= LEAST_LEFT]


def fitted(boxes: Array, geometry: Geometry) -> Array:
    """From an upright image to the row that is made of it."""
    (corner, scale, offset), (height, width) = _mapping(geometry), geometry.scaled_size
    # An object that is larger than a tile must not vanish from all its tiles.
    result = _cut((boxes - corner) * scale, (height, width), most_area=height * width)
    result += offset
    return result


def restored(boxes: Array, geometries: Sequence[Geometry]) -> Array:
    """Back through these geometries. None is dropped, so each keeps its place beside its score."""
    edges = boxes[:, :4].astype(float)
    for geometry in reversed(geometries):
        corner, scale, offset = _mapping(geometry)[:, :4]
        edges = (edges - offset) / scale + corner
    edges = edges.clip(0, geometries[0].source_size[::-1] * 2)
    return np.concatenate([edges, boxes[:, 4:]], axis=1, dtype=np.result_type(boxes, np.float32))


def _mapping(geometry: Geometry) -> Array:
    """For each of a box's five columns: what is taken off, the factor, and what is then added."""
    (left, top, right, bottom), (height, width) = geometry.box, geometry.scaled_size
    scale = width / (right - left), height / (bottom - top)
    return np.array([(left, top, left, top, 0), (*scale * 2, 1), (*geometry.offset[::-1] * 2, 0)])
