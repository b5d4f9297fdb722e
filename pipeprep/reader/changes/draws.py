"""What is done to each sample, as values that hold no pixels.

A sample's *key* is a hash of the seed, the epoch, its row, and how often that row has come before
in the epoch. Each random number is a hash of the key and of what the number is for. So a sample's
draw does not depend on its batch, thread or rank, nor on which other kinds are switched on.

A `Framing` says where a sample's pixels come from, and suits any field of its row. A `Jitter` says
how the image's values change. Every array in them has a line for each picture.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from pipeprep.model.arrays import Array
from pipeprep.model.geometry import Size
from pipeprep.reader.changes.options import AugmentOptions

# A *turn* is a sum of these. The axes are swapped first.
FLIP_COLUMNS, FLIP_ROWS, SWAP_AXES = 1, 2, 4
_QUARTER_TURNS = np.array(
    [0, SWAP_AXES | FLIP_ROWS, FLIP_ROWS | FLIP_COLUMNS, SWAP_AXES | FLIP_COLUMNS]
)
LUMA = np.array([0.299, 0.587, 0.114])
LEAST_ROUNDED_SIDE = 100
# A warp looks at four pixels, so past this step it would alias, and the row is shrunk first.
_LARGEST_WARP_STEP = 1.25
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Resampling(NamedTuple):
    """Places are fractions of the width and height, so they hold at any scale of decoding."""

    boxes: Array  # left, top, right, bottom
    warped: Array  # whether it is rotated, shifted, zoomed or sheared as well
    matrices: Array  # 2 x 3: box, turn and warp together, from (x, y, 1) in the output to the row
    steps: Array  # the row's pixels for each of the output's, down and across
    warp_sizes: Array  # the height and width that the row is shrunk to before a warp, or its own


class Framing(NamedTuple):
    """A box is taken from the row, resized, turned, and then perhaps warped."""

    turns: Array
    resampling: Resampling | None = None  # None where samples are only turned


class Jitter(NamedTuple):
    """Colours become `gain * mix @ color + lift * mean grey`; then the blur, and then the holes."""

    gains: Array
    lifts: Array
    mixes: Array  # 3 x 3, which leave greys as they are
    sigmas: Array  # in pixels
    holes: Array  # K x 4: top, bottom, left and right, in pixels


class Draw(NamedTuple):
    keys: Array
    framing: Framing | None
    jitter: Jitter | None


class Batch(NamedTuple):
    """All that decides a batch."""

    rows: Array  # in the view
    draw: Draw | None  # with a line for each picture that is read


def part_of(value: Any, samples: slice) -> Any:
    """Some samples of a Draw, or of one of its parts."""
    if isinstance(value, tuple):
        return type(value)(*[part_of(member, samples) for member in value])
    return None if value is None else value[samples]


def sample_keys(seed: int, epoch: int, rows: Array, repeats: Array) -> Array:
    start = np.uint64(xxh3_64_intdigest(f"{seed} {epoch}".encode()))
    of_rows = _hashed(start + rows.astype(np.uint64) * _GOLDEN)
    return _hashed(of_rows + repeats.astype(np.uint64) * _GOLDEN)


def view_keys(keys: Array, count: int) -> Array:
    """So many independent keys for each sample, one sample after another. The first is its own."""
    views = _hashed(keys[:, None] + np.arange(count, dtype=np.uint64) * _GOLDEN)
    views[:, 0] = keys
    return views.ravel()


def draw_for(
    augment: AugmentOptions, keys: Array, row_sizes: Array, size: Size, resizes: bool
) -> Draw:
    framing = None
    if resizes or augment.crop or augment.warps:
        framing = draw_framing(augment, keys, row_sizes, size)
    elif augment.turns:
        framing = Framing(draw_turns(augment, keys))
    return Draw(keys, framing, draw_jitter(augment, keys, size) if augment.jitters else None)


def _hashed(values: Array) -> Array:
    """The mixing step of SplitMix64."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed: Array = values ^ (values >> np.uint64(31))
    return mixed


def _uniform(keys: Array, purpose: str, count: int) -> Array:
    """(count, B) numbers from 0 up to 1."""
    start = np.uint64(xxh3_64_intdigest(purpose.encode()))
    streams = start + np.arange(count, dtype=np.uint64) * _GOLDEN
    return (_hashed(keys + streams[:, None]) >> np.uint64(11)) * 2.0**-53


def _amounts(augment: AugmentOptions, keys: Array, kind: str, count: int = 1) -> Array:
    """(count, B) amounts of a kind, which are 0 for the samples that it passes over."""
    most = getattr(augment, kind)
    if not most:
        return np.zeros((count, len(keys)))
    drawn = _uniform(keys, kind, 1 + count)
    return np.where(drawn[0] < augment.p, (2 * drawn[1:] - 1) * most, 0)


def draw_turns(augment: AugmentOptions, keys: Array) -> Array:
    columns, rows, quarters = _uniform(keys, "turn", 3)
    turns = np.zeros(len(keys), np.int64)
    if augment.rot90:
        turns = _QUARTER_TURNS[(4 * quarters).astype(np.int64)]
    if augment.hflip:
        turns ^= FLIP_COLUMNS * (columns < 0.5)
    if augment.vflip:
        turns ^= FLIP_ROWS * (rows < 0.5)
    return turns


def draw_framing(augment: AugmentOptions, keys: Array, row_sizes: Array, size: Size) -> Framing:
    height, width = size
    turns = draw_turns(augment, keys)
    boxes = _boxes(augment, keys, width * row_sizes[:, 0] / (height * row_sizes[:, 1]))
    if augment.crop:
        boxes = _on_whole_pixels(boxes, row_sizes)
    warps = _warps(augment, keys, size)
    # So far each place is counted from the middle.
    matrices = (boxes[:, 2:] - boxes[:, :2])[:, :, None] * _TURN_MATRICES[turns] @ warps
    middles = (boxes[:, :2] + boxes[:, 2:]) / 2
    matrices[:, :, 2] += middles - matrices[:, :, :2].sum(axis=2) / 2
    steps = np.hypot(matrices[:, :, 0] / width, matrices[:, :, 1] / height)[:, ::-1] * row_sizes
    warped = (warps != np.eye(2, 3)).any(axis=(1, 2))
    shrunk = np.ceil(row_sizes / np.maximum(steps, 1) - 1e-6).astype(np.int64)
    warp_sizes = np.where(steps.max(axis=1, keepdims=True) > _LARGEST_WARP_STEP, shrunk, row_sizes)
    return Framing(turns, Resampling(boxes, warped, matrices, steps, warp_sizes))


def _turn_matrix(turn: int) -> Array:
    flips = np.diag([-1.0 if turn & flip else 1.0 for flip in (FLIP_COLUMNS, FLIP_ROWS)])
    return flips[::-1] if turn & SWAP_AXES else flips


_TURN_MATRICES = np.array([_turn_matrix(turn) for turn in range(8)])


def forward_matrices(framing: Framing | None, row_sizes: Array, size: Size, views: int) -> Array:
    """(B, V, 2, 3), from (x, y, 1) in a row's pixels to each view's. Without views, V is 1."""
    # In fractions, and from the output back, as `Resampling.matrices` are.
    turning = np.tile(np.eye(3), (8, 1, 1))
    turning[:, :2, :2], turning[:, :2, 2] = _TURN_MATRICES, (1 - _TURN_MATRICES.sum(axis=2)) / 2
    back = turning[framing.turns if framing else np.zeros(len(row_sizes), np.int64)]
    if framing and framing.resampling:
        back[:, :2] = framing.resampling.matrices
    forward = np.linalg.inv(back[:, None] @ turning[: views or 1])[:, :, :2]
    forward[..., :2] /= row_sizes[:, None, None, ::-1]
    return np.asarray(forward * np.array(size[::-1])[:, None])


def _boxes(augment: AugmentOptions, keys: Array, aspects: Array) -> Array:
    """`aspects` is the width over the height, as fractions, of a box that is not distorted."""
    if augment.crop:
        drawn = _uniform(keys, "crop", 4)
        narrowest, widest = augment.ratio[0] * aspects, augment.ratio[1] * aspects
        # A long row has no room for the largest areas at these aspects.
        most = np.minimum(augment.scale[1], np.minimum(widest, 1 / narrowest))
        least = np.minimum(augment.scale[0], most)
        areas = least + drawn[0] * (most - least)
        aspects = (narrowest * (widest / narrowest) ** drawn[1]).clip(areas, 1 / areas)
        places: Array | float = drawn[2:]
    else:
        areas, places = np.minimum(aspects, 1 / aspects), 0.5
    sides = np.sqrt([areas * aspects, areas / aspects]).clip(max=1)
    starts = places * (1 - sides)
    return np.vstack([starts, (starts + sides).clip(max=1)]).T


def _on_whole_pixels(boxes: Array, row_sizes: Array) -> Array:
    """Large boxes are rounded, which is faster to crop. Small ones would lose too much variety."""
    sides = np.tile(row_sizes[:, ::-1], 2)
    edges = boxes * sides
    lengths = (edges[:, 2:] - edges[:, :2]).round()
    starts = np.minimum(edges[:, :2].round(), sides[:, :2] - lengths)
    large = lengths.min(axis=1, keepdims=True) >= LEAST_ROUNDED_SIDE
    return np.where(large, np.hstack([starts, starts + lengths]) / sides, boxes)


def _warps(augment: AugmentOptions, keys: Array, size: Size) -> Array:
    """(B, 2, 3), from the output back: undo the shift, the rotation, the shear and the zoom."""
    height, width = size
    (angles,), (shears,) = (np.radians(_amounts(augment, keys, k)) for k in ("rotate", "shear"))
    (zooms,), shifts = 1 + _amounts(augment, keys, "zoom"), _amounts(augment, keys, "shift", 2)
    cos, sin, slope = np.cos(angles), np.sin(angles), np.tan(shears)
    in_pixels = np.array([[cos + slope * sin, slope * cos - sin], [sin, cos]]) / zooms
    linear = np.moveaxis(in_pixels, 2, 0) * [[1, height / width], [width / height, 1]]
    return np.concatenate([linear, -linear @ shifts.T[:, :, None]], axis=2)


def draw_jitter(augment: AugmentOptions, keys: Array, size: Size) -> Jitter:
    brightness, contrast, saturation = (
        1 + _amounts(augment, keys, kind)[0] for kind in ("brightness", "contrast", "saturation")
    )
    kept = saturation[:, None, None]
    saturating = kept * np.eye(3) + (1 - kept) * LUMA
    # A rotation about the axis of the greys, from red towards green (Rodrigues' formula).
    angles = 2 * math.pi * _amounts(augment, keys, "hue")[0, :, None, None]
    across = np.cross(np.eye(3), np.ones(3)) / math.sqrt(3)
    turning = np.cos(angles) * np.eye(3) + np.sin(angles) * across + (1 - np.cos(angles)) / 3
    return Jitter(
        brightness * contrast,
        brightness * (1 - contrast),
        turning @ saturating,
        np.abs(_amounts(augment, keys, "blur")[0]) * min(size),
        _holes(augment, keys, size),
    )


def _holes(augment: AugmentOptions, keys: Array, size: Size) -> Array:
    count, fraction = augment.cutout or (0, 0)
    drawn = _uniform(keys, "cutout", 1 + 2 * count)
    edges = []
    for side, places in zip(size, (drawn[1::2], drawn[2::2]), strict=True):
        length = max(1, round(fraction * side)) if fraction else 0
        starts = (places * (side - length + 1)).astype(np.int64)
        edges += [starts, starts + np.where(drawn[0] < augment.p, length, 0)]
    return np.transpose(edges, (2, 1, 0))
