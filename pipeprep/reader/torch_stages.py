"""The drawn values of `stages`, applied to (B, H, W, C) tensors on a device.

`device_arrays` runs on a reader thread and decides all that depends on the values, so that
`staged` never has to read one back from the device.
"""

import numpy as np

from pipeprep.imaging.pixels import full_scale
from pipeprep.model.arrays import Array
from pipeprep.model.geometry import Size
from pipeprep.reader.draws import FLIP_COLUMNS, FLIP_ROWS, LUMA, SWAP_AXES, Draw, Framing, Jitter
from pipeprep.reader.framing import LARGEST_WARP_STEP
from pipeprep.reader.stages import Stages
from pipeprep.reader.torch_ops import as_float, torch

Tensors = dict[str, torch.Tensor]
_TURNS = {"swapped": SWAP_AXES, "upside down": FLIP_ROWS, "mirrored": FLIP_COLUMNS}


def device_arrays(draw: Draw, stages: Stages) -> dict[str, Array]:
    arrays = _framing_arrays(draw.framing) if draw.framing else {}
    if draw.jitter:
        arrays |= _jitter_arrays(draw.jitter, stages)
    return {
        name: np.ascontiguousarray(array, np.float32 if array.dtype.kind == "f" else None)
        for name, array in arrays.items()
    }


def _framing_arrays(framing: Framing) -> dict[str, Array]:
    turns, resampling = framing
    chosen = {name: np.flatnonzero(turns & turn) for name, turn in _TURNS.items()}
    turning = {name: samples for name, samples in chosen.items() if len(samples)}
    if resampling is None:
        return turning
    boxes, warped, matrices, steps = resampling
    shrinking = steps.max(axis=1) > np.where(warped, LARGEST_WARP_STEP, 1 + 1e-6)
    if not shrinking.any():
        return {"matrices": matrices}
    if not warped.any():
        return turning | {"boxes": boxes}
    return {"matrices": matrices, "steps": np.where(shrinking[:, None], steps, 1)}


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
    if "boxes" in drawn:
        images = _resized(as_float(images), drawn["boxes"], stages.size)
    if "steps" in drawn:
        images = _smoothed(as_float(images), drawn["steps"])
    if "matrices" in drawn:
        images = _warped(as_float(images), drawn["matrices"], stages)
    for name, turn in _TURNS.items():
        if name in drawn:  # Only the samples concerned are read and written.
            images.index_copy_(0, drawn[name], _turned(images.index_select(0, drawn[name]), turn))
    if "colors" in drawn:
        images = _recolored(as_float(images), drawn["colors"], full_scale(stored))
    if "sigmas" in drawn:
        images = _blurred(as_float(images), drawn["sigmas"])
    if "holes" in drawn:
        _cut(images, drawn["holes"])
    if stages.views:
        images = torch.stack([_turned(images, turn) for turn in range(stages.views)], 1)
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
    down, across = (weights / weights.sum(2, keepdim=True) for weights in (down, across))
    lines = torch.einsum("byh,bhwc->bywc", down, images)
    return torch.einsum("bxw,bywc->byxc", across, lines).contiguous()


def _tents(places: torch.Tensor, steps: torch.Tensor, length: int) -> torch.Tensor:
    """The weights of a bilinear filter around each place, widened where it shrinks."""
    distances = (places[..., None] - _centres(length, places)).abs()
    return (1 - distances / steps.clamp(min=1)[:, None, None]).clamp(min=0)


def _resized(images: torch.Tensor, boxes: torch.Tensor, size: Size) -> torch.Tensor:
    weights = []
    for edge, length, count in zip((1, 0), images.shape[1:3], size, strict=True):
        steps = (boxes[:, edge + 2] - boxes[:, edge]) * length / count
        places = boxes[:, edge, None] * length + steps[:, None] * _centres(count, images)
        weights.append(_tents(places, steps, length))
    return _filtered(images, *weights)


def _smoothed(images: torch.Tensor, steps: torch.Tensor) -> torch.Tensor:
    """Without the detail that a warp of these steps would alias."""
    sides = enumerate(images.shape[1:3])
    return _filtered(images, *(_tents(_centres(n, images), steps[:, k], n) for k, n in sides))


def _blurred(images: torch.Tensor, sigmas: torch.Tensor) -> torch.Tensor:
    weights, sigmas = [], sigmas.clamp(min=0.01)[:, None, None]
    for length in images.shape[1:3]:
        centres = _centres(length, images)
        # Each pixel also counts where it lies reflected in either edge.
        copies = centres, -centres, 2 * length - centres
        bells = [torch.exp(-0.5 * ((centres[:, None] - one) / sigmas) ** 2) for one in copies]
        weights.append(bells[0] + bells[1] + bells[2])
    return _filtered(images, *weights)


def _warped(images: torch.Tensor, matrices: torch.Tensor, stages: Stages) -> torch.Tensor:
    y, x = (_centres(side, images) / side for side in stages.size)
    by_x, by_y, start = (2 * matrices[:, None, None]).unbind(-1)
    grid = (by_x * x[:, None] + start - 1) + by_y * y[:, None, None]
    zeros = stages.augment.warps and stages.augment.border == "constant"
    padding = "zeros" if zeros else "reflection"
    sampled = torch.nn.functional.grid_sample(
        images.permute(0, 3, 1, 2), grid, padding_mode=padding, align_corners=False
    )
    return sampled.permute(0, 2, 3, 1).contiguous()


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
