"""Arithmetic on (B, H, W, C) tensors, on any device. None of it waits for the device."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.errors import UsageError, require
from pipeprep.reader.scaling import Scaling, check_transformed
from pipeprep.reader.store import Store

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch", "the PyTorch reader")

__all__ = ["Values", "cropped", "signed", "torch", "turned"]


def signed(images: Array) -> Array:
    """torch can hold uint16 but do little with it, so those bits travel as int16."""
    return images.view(np.int16) if images.dtype == np.uint16 else images


class Values:
    """From stored values to those that the model gets."""

    def __init__(self, store: Store, scaling: Scaling, dtype: Any, device: torch.device) -> None:
        self._stored: torch.dtype = getattr(torch, store.dtype.name)
        self.carrier = torch.int16 if self._stored == torch.uint16 else self._stored
        default = self._stored if scaling.before is None else torch.float32
        chosen = getattr(torch, dtype, None) if isinstance(dtype, str) else dtype
        if dtype is None:
            chosen = default
        if not isinstance(chosen, torch.dtype) or not (
            chosen.is_floating_point or chosen == default
        ):
            raise UsageError(f"dtype must be a floating-point torch dtype, not {dtype!r}")
        self._dtype = chosen
        # Repeated along a whole line, since a kernel cannot vectorise over three channels.
        line = (store.image_shape[1] or 1, 1)
        self._before = [torch.from_numpy(np.tile(v, line)).to(device) for v in scaling.before or ()]
        self._after = [torch.from_numpy(v[:, None, None]).to(device) for v in scaling.after or ()]

    def as_float(self, images: torch.Tensor) -> torch.Tensor:
        return (images.view(torch.uint16) if images.dtype == torch.int16 else images).float()

    def scaled(self, images: torch.Tensor) -> torch.Tensor:
        """The values that the transform gets, or without one the model. May work in place."""
        if self._before:
            scale, shift = self._before
            images = self.as_float(images)
            torch.addcmul(shift, images, scale, out=images)
            return images if self._after else images.to(self._dtype)
        if images.dtype == torch.int16:
            images = images.view(torch.uint16)
        if images.is_floating_point() and not self._stored.is_floating_point:
            images = images.round_()  # A crop has made them fractions.
        return images.to(self._dtype)

    def transformed(self, images: torch.Tensor, transform: Callable[[Any], Any]) -> Any:
        """The transform of one or more scaled CHW images, and then the mean and std."""
        result = transform(images)
        if not self._after:
            return result
        scale, shift = (factor.to(getattr(result, "device", "cpu")) for factor in self._after)
        floating = isinstance(result, torch.Tensor) and result.is_floating_point()
        check_transformed(result, floating, -3, len(scale))
        return (result * scale).add_(shift).to(self._dtype)


def cropped(images: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
    """Each box, enlarged to the whole image. Enlarging needs no antialiasing."""
    count, height, width, _ = images.shape

    def centres(axis: int, size: int) -> torch.Tensor:
        steps = (torch.arange(size, device=images.device) + 0.5) / size
        return 2 * (boxes[:, axis, None] + boxes[:, axis + 2, None] * steps) - 1

    grid = images.new_empty((count, height, width, 2))
    grid[..., 0], grid[..., 1] = centres(0, width)[:, None, :], centres(1, height)[:, :, None]
    sampled = torch.nn.functional.grid_sample(
        images.permute(0, 3, 1, 2), grid, padding_mode="border", align_corners=False
    )
    return sampled.permute(0, 2, 3, 1).contiguous()


def turned(images: torch.Tensor, flips: torch.Tensor) -> torch.Tensor:
    """`flips` is (3, B): whether to swap each sample's axes, flip its rows, flip its columns."""
    swap, flip_rows, flip_columns = flips[:, :, None, None, None]
    if images.shape[1] == images.shape[2]:
        images = torch.where(swap, images.transpose(1, 2), images)
    images = torch.where(flip_rows, images.flip(1), images)
    return torch.where(flip_columns, images.flip(2), images).contiguous()
