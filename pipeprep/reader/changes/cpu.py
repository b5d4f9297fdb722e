"""A draw, applied on the processor: first the `Framing`, and then the `Jitter`."""

import math
from functools import partial

import numpy as np

from pipeprep.imaging.resample import resample_planes
from pipeprep.model.arrays import Array
from pipeprep.model.geometry import Box
from pipeprep.reader.changes.draws import LEAST_ROUNDED_SIDE, LUMA, Framing, Jitter
from pipeprep.reader.changes.opencv import apply_into, has_opencv, opencv
from pipeprep.reader.changes.options import AugmentOptions
from pipeprep.reader.changes.turning import turn_each, turn_into
from pipeprep.reader.pixels.source import LeastDetail, Pictures

_LARGE_SAMPLE_BYTES = 100_000
# A centre that lies on the edge between two pixels takes the later one, however it was rounded.
TIE = 1e-6


def _read_and_turn(out: Array, source: Pictures, rows: Array, framing: Framing | None) -> None:
    """For rows that need no resampling, which is the same for every field."""
    source.read_into(out, rows)
    if framing:
        turn_each(out, framing.turns)


def frame_into(
    out: Array, source: Pictures, rows: Array, framing: Framing | None, augment: AugmentOptions
) -> None:
    """Fill the (B, H, W, C) `out` with these rows of the source."""
    if not (framing and framing.resampling):
        _read_and_turn(out, source, rows, framing)
        return
    boxes, warped, matrices, steps, warp_sizes = framing.resampling
    needs = LeastDetail(steps.min(axis=1), exact=not augment.crop)
    sizes = source.sizes(rows).tolist()
    # A large sample is turned on its way into the batch, and small ones together afterwards.
    turns = np.where(warped, 0, framing.turns)
    turns_now = turns if out[:1].nbytes >= _LARGE_SAMPLE_BYTES else np.zeros_like(turns)
    for index, (pixels, shrink) in enumerate(source.one_by_one(rows, needs)):
        height, width = sizes[index][0] / shrink, sizes[index][1] / shrink
        if warped[index]:
            size = tuple(warp_sizes[index].tolist())
            if size != (height, width):
                pixels = resample_planes(pixels, (0, 0, width, height), size)
            _warp_into(out[index], pixels, matrices[index].tolist(), augment.border)
        else:
            left, top, right, bottom = boxes[index].tolist()
            box = left * width, top * height, right * width, bottom * height
            _crop_into(out[index], pixels, box, int(turns_now[index]))
    turn_each(out, turns - turns_now)


def _crop_into(out: Array, pixels: Array, box: Box, turn: int) -> None:
    height, width, _ = out.shape
    if _suits_opencv(box, height, width):
        left, top, right, bottom = map(round, box)
        part, resize = pixels[top:bottom, left:right], opencv().resize
        apply_into(out, part, lambda source, result: resize(source, (width, height), result))
        if turn:
            turn_into(out, out, turn)
    else:
        cropped = resample_planes(pixels, box, (height, width))
        turn_into(out, cropped.astype(out.dtype, copy=False), turn)


def _suits_opencv(box: Box, height: int, width: int) -> bool:
    """It is faster, but it takes only whole pixels, and aliases if it shrinks."""
    if min(height, width) < LEAST_ROUNDED_SIDE:
        return False
    left, top, right, bottom = edges = tuple(map(round, box))
    return (
        LEAST_ROUNDED_SIDE <= right - left <= width
        and LEAST_ROUNDED_SIDE <= bottom - top <= height
        and math.dist(edges, box) < 1e-6
        and has_opencv()
    )


def _warp_into(out: Array, pixels: Array, matrix: list[list[float]], border: str) -> None:
    cv2, (height, width, _) = opencv(), out.shape
    lines, margins = [], []
    for (by_x, by_y, start), length in zip(matrix, pixels.shape[1::-1], strict=True):
        # OpenCV counts in pixels, from the middle of the first.
        by_x, by_y = by_x * length / width, by_y * length / height
        start = start * length + (by_x + by_y - 1) / 2
        # It is several times slower at reflecting than at reading a margin that is there already.
        before = after = 0
        if border == "reflect":
            reach_x, reach_y = by_x * (width - 1), by_y * (height - 1)
            before = max(0, math.ceil(1 - start - min(0, reach_x) - min(0, reach_y)))
            after = max(0, math.ceil(start + max(0, reach_x) + max(0, reach_y) + 2 - length))
        lines.append((by_x, by_y, start + before))
        margins.append((before, after))

    def warp(source: Array, result: Array) -> None:
        (left, right), (top, bottom) = margins
        if left or right or top or bottom:
            source = cv2.copyMakeBorder(source, top, bottom, left, right, cv2.BORDER_REFLECT)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        cv2.warpAffine(source, np.array(lines), (width, height), result, flags)

    apply_into(out, pixels, warp)


def frame_rasters_into(
    out: Array,
    source: Pictures,
    rows: Array,
    framing: Framing | None,
    augment: AugmentOptions,
    border_value: int,
) -> None:
    """As `frame_into`, but a pixel takes the one value under its centre, so none is invented."""
    if not (framing and framing.resampling):
        _read_and_turn(out, source, rows, framing)
        return
    boxes, warped, matrices, _, _ = framing.resampling
    sizes = source.sizes(rows)
    lines = _under_centres(boxes[:, 1::2], sizes[:, :1], out.shape[1])
    columns = _under_centres(boxes[:, ::2], sizes[:, 1:], out.shape[2])
    # OpenCV counts in pixels, from the middle of the first.
    in_pixels = matrices * sizes[:, ::-1, None] / (out.shape[2], out.shape[1], 1)
    in_pixels[:, :, 2] += (in_pixels[:, :, :2].sum(axis=2) - 1) / 2
    for index, (raster, _) in enumerate(source.one_by_one(rows)):
        if warped[index]:
            warp = partial(_warp_raster, in_pixels[index], augment.border, border_value)
            apply_into(out[index], raster, warp)
        else:
            raster.take(lines[index], 0).take(columns[index], 1, out[index], "clip")
    turn_each(out, np.where(warped, 0, framing.turns))


def _warp_raster(matrix: Array, border: str, value: int, source: Array, result: Array) -> None:
    cv2 = opencv()
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    mode = cv2.BORDER_REFLECT if border == "reflect" else cv2.BORDER_CONSTANT
    cv2.warpAffine(source, matrix, result.shape[1::-1], result, flags, mode, (value,) * 4)


def _under_centres(spans: Array, lengths: Array, count: int) -> Array:
    """(B, count): the pixel under the centre of each equal part of a span, given as fractions."""
    starts, ends = spans[:, :1], spans[:, 1:]
    places = (starts + (ends - starts) * (np.arange(count) + 0.5) / count) * lengths
    pixels: Array = np.minimum((places + TIE).astype(np.intp), lengths - 1)
    return pixels


def jitter_each(images: Array, jitter: Jitter, is_color: bool) -> None:
    """With `is_color` the channels are red, green, blue and perhaps alpha; otherwise planes."""
    gains, lifts, mixes, sigmas, holes = jitter
    recolored = (gains != 1) | (lifts != 0) | (mixes != np.eye(3)).any(axis=(1, 2))
    for index, image in enumerate(images):
        if recolored[index]:
            mix = mixes[index] if is_color else None
            apply_into(image, image, partial(_recolor, gains[index], lifts[index], mix))
        if sigmas[index]:
            apply_into(image, image, partial(_blur, sigmas[index]))
        for top, bottom, left, right in holes[index].tolist():
            image[top:bottom, left:right] = 0


def _recolor(gain: float, lift: float, mix: Array | None, source: Array, result: Array) -> None:
    cv2, depth = opencv(), source.shape[2]
    means = np.array(cv2.mean(source) if lift else (0, 0, 0, 0))
    matrix = np.eye(depth, depth + 1)
    if mix is None:
        matrix *= gain
        matrix[:, depth] = lift * means[:depth]
    else:
        matrix[:3, :3] = gain * mix
        matrix[:3, depth] = lift * (LUMA @ means[:3])
    # Whole numbers stop at black and white. Floats do too, unless they were beyond already.
    limits = (min(0, source.min()), max(1, source.max())) if source.dtype.kind == "f" else None
    cv2.transform(source, matrix, result)
    if limits:
        result.clip(*limits, out=result)


def _blur(sigma: float, source: Array, result: Array) -> None:
    cv2 = opencv()
    # This is faster than GaussianBlur on large images, but is not meant to work in place.
    bell = cv2.getGaussianKernel(2 * round(3 * sigma) + 1, sigma, cv2.CV_32F)
    cv2.sepFilter2D(source.copy(), -1, bell, bell, result, borderType=cv2.BORDER_REFLECT)
