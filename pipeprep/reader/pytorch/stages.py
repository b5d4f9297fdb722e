"""The drawn values of `stages`, applied to (B, H, W, C) tensors on a device.

`device_arrays` runs on a reader thread and decides all that depends on the values, so that
`staged` never has to read one back from the device. The arrays keep to a few shapes, because XLA
and MPS compile their kernels anew for each.
"""

import numpy as np

from pipeprep.imaging.pixels import full_scale
from pipeprep.model.arrays import Array
from pipeprep.reader.changes.draws import (
    FLIP_COLUMNS,
    FLIP_ROWS,
    LUMA,
    SWAP_AXES,
    Draw,
    Framing,
    Jitter,
)
from pipeprep.reader.changes.stages import Stages
from pipeprep.reader.pytorch.ops import as_float, torch

Tensors = dict[str, torch.Tensor]
_TURNS = {"swapped": SWAP_AXES, "upside down": FLIP_ROWS, "mirrored": FLIP_COLUMNS}


def device_arrays(draw: Draw, stages: Stages) -> dict[str, Array]:
    arrays = _framing_arrays(draw.framing, stages) if draw.framing else {}
    if draw.jitter:
        arrays |= _jitter_arrays(draw.jitter, stages)
    return {
        name: np.ascontiguousarray(array, np.float32 if array.dtype.kind == "f" else None)
        for name, array in arrays.items()
    }


def _framing_arrays(framing: Framing, stages: Stages) -> dict[str, Array]:
    """As on the processor: a crop is resized and turned, and a row is shrunk and then warped."""
    turns, resampling = framing
    if resampling is None:
        return _turning_arrays(turns, stages)
    boxes, warped, matrices, steps, warp_sizes = resampling
    row_size = np.array(stages.row_size)
    shrinks = np.where(warped[:, None], warp_sizes != row_size, steps > 1 + 1e-6)
    # A warp can crop and turn too, but it aliases if it shrinks, and blends zeros into the edges.
    if not shrinks.any() and (warped.all() or not _has_zero_border(stages)):
        return {"matrices": matrices}
    sizes = np.where(warped[:, None], warp_sizes, stages.size)
    boxes = np.where(warped[:, None], (0, 0, 1, 1), boxes)
    doublings = np.ceil(np.log2(sizes.max(axis=0) / stages.size)).clip(min=0)
    frame = np.minimum(stages.size * 2**doublings, np.maximum(row_size, stages.size))
    arrays = _resizing_arrays(boxes, sizes, row_size, frame)
    arrays |= _turning_arrays(np.where(warped, 0, turns), stages)
    if warped.any():
        arrays["matrices"] = np.where(warped[:, None, None], matrices, np.eye(2, 3))
        arrays["filled"] = sizes.astype(float)
    return arrays


def _has_zero_border(stages: Stages) -> bool:
    return stages.augment.warps and stages.augment.border == "constant"


def _turning_arrays(turns: Array, stages: Stages) -> dict[str, Array]:
    """For each turn that the augmentation can draw, which samples it drew it for."""
    augment = stages.augment
    flips = {FLIP_ROWS: augment.vflip, FLIP_COLUMNS: augment.hflip}
    return {
        name: turns & turn != 0 for name, turn in _TURNS.items() if augment.rot90 or flips.get(turn)
    }


def _resizing_arrays(boxes: Array, sizes: Array, row_size: Array, frame: Array) -> dict[str, Array]:
    """Where in its row each line and column of a resized sample lies.

    The samples differ in size, so each fills the top left of a common frame. The rest of the frame
    lies infinitely far away, and comes out as zeros.
    """
    starts, ends = boxes[:, [1, 0]] * row_size, boxes[:, [3, 2]] * row_size
    steps = (ends - starts) / sizes
    arrays = {"steps": steps}
    for axis, name in enumerate(("lines", "columns")):
        centres = np.arange(frame[axis]) + 0.5
        places = starts[:, axis, None] + steps[:, axis, None] * centres
        arrays[name] = np.where(centres < sizes[:, axis, None], places, np.inf)
    return arrays


def _jitter_arrays(jitter: Jitter, stages: Stages) -> dict[str, Array]:
    augment, depth, arrays = stages.augment, stages.image_shape[2], {}
    if augment.recolors:
        # One matrix for a pixel's own channels, and one for the means of the image's.
        own = jitter.gains[:, None, None] * np.eye(depth)
        of_means = jitter.lifts[:, None, None] * np.eye(depth)
        if stages.is_color:
            own[:, :3, :3] = own[:, :3, :3] @ jitter.mixes
            of_means[:, :3, :3] = jitter.lifts[:, None, None] * LUMA
            own[:, 3:, 3:], of_means[:, 3:, 3:] = 1, 0
        arrays["colors"] = np.stack([own, of_means]).swapaxes(2, 3)
    if augment.blur:
        arrays["sigmas"] = jitter.sigmas
    if augment.cutout:
        arrays["holes"] = jitter.holes
    return arrays


def staged(images: torch.Tensor, drawn: Tensors, stages: Stages) -> torch.Tensor:
    """It may work in place, and may give floats on the scale of the stored values."""
    stored = "uint16" if images.dtype == torch.int16 else str(images.dtype).removeprefix("torch.")
    if "lines" in drawn:
        down = _tents(drawn["lines"], drawn["steps"][:, 0], images.shape[1])
        across = _tents(drawn["columns"], drawn["steps"][:, 1], images.shape[2])
        images = _filtered(as_float(images), down, across)
    if "matrices" in drawn:
        images = _warped(as_float(images), drawn["matrices"], drawn.get("filled"), stages)
    for name, turn in _TURNS.items():
        if name in drawn:
            chosen = drawn[name][:, None, None, None]
            images = torch.where(chosen, _turned(images, turn), images).contiguous()
    if "colors" in drawn:
        images = _recolored(as_float(images), drawn["colors"], full_scale(stored))
    if "sigmas" in drawn:
        images = _blurred(as_float(images), drawn["sigmas"])
    if "holes" in drawn:
        _cut(images, drawn["holes"])
    if stages.turns:
        shape = (-1, stages.slices, *images.shape[1:])
        views = [_turned(images, turn).reshape(shape) for turn in range(stages.turns)]
        images = torch.stack(views, 1).flatten(0, 2)
    return images


def _turned(images: torch.Tensor, turn: int) -> torch.Tensor:
    if turn & SWAP_AXES:
        images = images.transpose(1, 2)
    axes = [axis for axis, flip in ((1, FLIP_ROWS), (2, FLIP_COLUMNS)) if turn & flip]
    return images.flip(axes) if axes else images


def _centres(count: int, like: torch.Tensor) -> torch.Tensor:
    return torch.arange(count, dtype=torch.float32, device=like.device) + 0.5


def _filtered(images: torch.Tensor, down: torch.Tensor, across: torch.Tensor) -> torch.Tensor:
    """Weighted means of the lines and then of the columns. Weights are (B, output, input)."""
    down, across = (one / one.sum(2, keepdim=True).clamp(min=1e-6) for one in (down, across))
    lines = torch.einsum("byh,bhwc->bywc", down, images)
    return torch.einsum("bxw,bywc->byxc", across, lines).contiguous()


def _tents(places: torch.Tensor, steps: torch.Tensor, length: int) -> torch.Tensor:
    """The weights of a bilinear filter around each place, widened where it shrinks."""
    distances = (places[..., None] - _centres(length, places)).abs()
    return (1 - distances / steps.clamp(min=1)[:, None, None]).clamp(min=0)


def _blurred(images: torch.Tensor, sigmas: torch.Tensor) -> torch.Tensor:
    weights, sigmas = [], sigmas.clamp(min=0.01)[:, None, None]
    for length in images.shape[1:3]:
        centres = _centres(length, images)
        # Each pixel also counts where it lies reflected in either edge.
        copies = centres, -centres, 2 * length - centres
        bells = [torch.exp(-0.5 * ((centres[:, None] - one) / sigmas) ** 2) for one in copies]
        weights.append(bells[0] + bells[1] + bells[2])
    return _filtered(images, *weights)


def _warped(
    images: torch.Tensor, matrices: torch.Tensor, filled: torch.Tensor | None, stages: Stages
) -> torch.Tensor:
    """`filled` is the height and width of each sample, if they do not all fill the frame."""
    y, x = (_centres(side, images) / side for side in stages.size)
    by_x, by_y, start = (2 * matrices[:, None, None]).unbind(-1)
    grid = (by_x * x[:, None] + start - 1) + by_y * y[:, None, None]  # The edges are -1 and 1.
    zeros = _has_zero_border(stages)
    if filled is not None:
        for axis in (0, 1):  # The grid has x first.
            _place_in_frame(grid[..., 1 - axis], filled[:, axis], images.shape[1 + axis], not zeros)
    padding = "zeros" if zeros else "reflection"
    sampled = torch.nn.functional.grid_sample(
        images.permute(0, 3, 1, 2), grid, padding_mode=padding, align_corners=False
    )
    return sampled.permute(0, 2, 3, 1).contiguous()


def _place_in_frame(places: torch.Tensor, filled: torch.Tensor, length: int, reflect: bool) -> None:
    """Change places along each sample, in place, to those along the frame whose start it fills."""
    filled = filled[:, None, None]
    fractions = places.add_(1).div_(2)
    if reflect:  # `grid_sample` would reflect at the frame's edge, and not at the sample's.
        fractions.remainder_(2).sub_(1).abs_().neg_().add_(1)
        fractions.clamp_(max=1 - 0.5 / filled)
    fractions.mul_(2 * filled / length).sub_(1)


def _recolored(images: torch.Tensor, colors: torch.Tensor, white: int) -> torch.Tensor:
    own, of_means = colors
    pixels = images.flatten(1, 2)
    changed = torch.baddbmm(pixels.mean(1, keepdim=True) @ of_means, pixels, own)
    least = pixels.amin((1, 2), keepdim=True).clamp(max=0)
    most = pixels.amax((1, 2), keepdim=True).clamp(min=white)
    return changed.clamp_(least, most).view(images.shape)


def _cut(images: torch.Tensor, holes: torch.Tensor) -> None:
    y, x = (_centres(side, images) for side in images.shape[1:3])
    top, bottom, left, right = holes[..., None].unbind(2)
    lines, columns = (top < y) & (y < bottom), (left < x) & (x < right)
    images.masked_fill_((lines[..., None] & columns[:, :, None]).any(1)[..., None], 0)
