"""Arithmetic on (B, H, W, C) tensors, on any device. None of it waits for the device."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeprep.fields import kind_of
from pipeprep.model.arrays import Array
from pipeprep.model.errors import UsageError, require
from pipeprep.model.schema import Field
from pipeprep.reader.batches.scaling import Scaling, check_transformed
from pipeprep.reader.views.store import Store

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch", "the PyTorch reader")

__all__ = ["TensorScaler", "as_float", "for_loss", "map_tensors", "signed", "torch"]

WHOLE_DTYPE = "int64"  # of class numbers


def signed(images: Array) -> Array:
    """torch can hold uint16 but do little with it, so those bits travel as int16."""
    return images.view(np.int16) if images.dtype == np.uint16 else images


def as_float(images: torch.Tensor) -> torch.Tensor:
    return (images.view(torch.uint16) if images.dtype == torch.int16 else images).float()


def for_loss(field: Field, values: torch.Tensor) -> torch.Tensor:
    """A field beside the image as PyTorch's losses take it, with any planes before H and W."""
    kind = kind_of(field)
    if values.dtype == torch.int16:
        values = values.int() & 0xFFFF
    values = values.to(getattr(torch, kind.loss_dtype(field, WHOLE_DTYPE)))
    return values if kind.has_items or len(field.array_shape) == 2 else values.movedim(-1, -3)


def map_tensors(function: Callable[[torch.Tensor], Any], batch: Any) -> Any:
    """The same tuples, lists and dicts, with the function's result in place of each tensor."""
    return torch.utils._pytree.tree_map_only(torch.Tensor, function, batch)


class TensorScaler:
    """From stored values to those that the model gets."""

    def __init__(
        self,
        store: Store,
        scaling: Scaling,
        dtype: Any,
        device: torch.device,
        width: int | None = None,
    ) -> None:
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
        self.scaled_dtype = torch.float32 if scaling.after else chosen
        # Repeated along a whole line, since a kernel cannot vectorise over three channels.
        line = (width or store.image_shape[1] or 1, 1)
        self._before = [torch.from_numpy(np.tile(v, line)).to(device) for v in scaling.before or ()]
        self._after = [torch.from_numpy(v[:, None, None]).to(device) for v in scaling.after or ()]
        self.factors = self._before + self._after

    def scaled(self, images: torch.Tensor) -> torch.Tensor:
        """The values that the transform gets, or without one the model. May work in place."""
        if self._before:
            scale, shift = self._before
            images = as_float(images)
            return torch.addcmul(shift, images, scale, out=images).to(self.scaled_dtype)
        if images.dtype == torch.int16:
            images = images.view(torch.uint16)
        if images.is_floating_point() and not self._stored.is_floating_point:
            # The stages have made them fractions. With TF32 they can pass white, and would wrap.
            images = images.round_().clamp_(0, torch.iinfo(self._stored).max)
        return images.to(self._dtype)

    def with_mean_and_std(self, result: Any) -> Any:
        """The last step for the one or more CHW images that a transform has returned."""
        if not self._after:
            return result
        scale, shift = (factor.to(getattr(result, "device", "cpu")) for factor in self._after)
        floating = isinstance(result, torch.Tensor) and result.is_floating_point()
        check_transformed(result, floating, -3, len(scale))
        if result.stride(-3) == 1:  # The channels lie last in memory, so go by whole lines again.
            scale, shift = (v.view(1, 1, -1).repeat(1, result.shape[-1], 1) for v in (scale, shift))
            scale, shift = scale.movedim(-1, 0), shift.movedim(-1, 0)
        return (result * scale).add_(shift).to(self._dtype)
