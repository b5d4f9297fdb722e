"""The stages that a mask shares with its image: the framing and the views, and none of the jitter.

Each pixel of a batch takes the one value under its centre, so no value is invented. This is always
done on the processor, from the `Framing` that the image follows there or on a device.
"""

import math
from typing import Any

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.errors import UsageError
from pipeprep.model.masks import MASK, MaskRules, mask_field
from pipeprep.model.schema import IMAGE
from pipeprep.model.wording import listed
from pipeprep.reader.changes.draws import Draw, Framing
from pipeprep.reader.changes.opencv import apply_into, opencv
from pipeprep.reader.changes.stages import Stages
from pipeprep.reader.changes.turning import turn_each, views_into
from pipeprep.reader.pixels.buffers import BatchBuffers
from pipeprep.reader.pixels.cached import CachedPixels
from pipeprep.reader.views.store import Store

# A centre that lies on the edge between two pixels takes the later one, however it was rounded.
TIE = 1e-6


def gives_masks(store: Store, keys: dict[str, str]) -> bool:
    """Whether samples have masks. Keys that name none leave them unread."""
    is_wanted = not keys or MASK in keys
    return is_wanted and store.pixels.field.name == IMAGE and store.masks is not None


def loss_dtype(rules: MaskRules, whole: str) -> np.dtype[Any]:
    """Losses take planes as floats, and class numbers in the framework's `whole` type."""
    return np.dtype("float32" if rules.channel_axis else whole)


class MaskStages:
    def __init__(self, store: Store, stages: Stages, batch_size: int, cached: bool) -> None:
        self._rows, self._stages = store.rows, stages
        self.pixels = store.pixels.other_field(MASK)
        if cached:
            self.pixels = CachedPixels(self.pixels, store.rows)
        self.rules = MaskRules.of(self.pixels.field)
        self._shape = (*stages.shape[:-1], self.pixels.field.depth)
        self._buffers = BatchBuffers(batch_size * math.prod(self._shape))
        if stages.augment.warps:
            opencv()
            if stages.augment.border == "constant":
                _refuse_other_pads(store)

    def read(self, rows: Array, draw: Draw | None) -> Array:
        """The masks of these rows of the view, in the stored type. Only planes have a last axis."""
        views, dtype = self._stages.views, self.pixels.dtype
        out = self._buffers.take((len(rows), *self._shape), dtype)
        masks = np.empty((len(rows), *self._shape[1:]), dtype) if views else out
        if draw and draw.framing:
            self._frame_into(masks, self._rows[rows], draw.framing)
        else:
            self.pixels.read_into(masks, self._rows[rows])
        if views:
            views_into(out, masks)
        return out if self.rules.channel_axis else out[..., 0]

    def for_loss(self, masks: Array, whole: str) -> Array:
        dtype = loss_dtype(self.rules, whole)
        out = self._buffers.take(masks.shape, dtype)
        out[:] = masks
        return out

    def _frame_into(self, out: Array, rows: Array, framing: Framing) -> None:
        turns, resampling = framing
        if resampling is None:
            self.pixels.read_into(out, rows)
            turn_each(out, turns)
            return
        boxes, warped, matrices, _, _ = resampling
        sizes = self.pixels.sizes(rows)
        lines = _under_centres(boxes[:, 1::2], sizes[:, :1], out.shape[1])
        columns = _under_centres(boxes[:, ::2], sizes[:, 1:], out.shape[2])
        # OpenCV counts in pixels, from the middle of the first.
        in_pixels = matrices * sizes[:, ::-1, None] / (out.shape[2], out.shape[1], 1)
        in_pixels[:, :, 2] += (in_pixels[:, :, :2].sum(axis=2) - 1) / 2
        for index, (mask, _) in enumerate(self.pixels.one_by_one(rows)):
            if warped[index]:
                self._warp_into(out[index], mask, in_pixels[index])
            else:
                mask.take(lines[index], 0).take(columns[index], 1, out[index], "clip")
        turn_each(out, np.where(warped, 0, turns))

    def _warp_into(self, out: Array, mask: Array, matrix: Array) -> None:
        cv2, pad = opencv(), (self.rules.mask_pad,) * 4
        flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        reflects = self._stages.augment.border == "reflect"
        border = cv2.BORDER_REFLECT if reflects else cv2.BORDER_CONSTANT

        def warp(source: Array, result: Array) -> None:
            cv2.warpAffine(source, matrix, out.shape[1::-1], result, flags, border, pad)

        apply_into(out, mask, warp)


def _under_centres(spans: Array, lengths: Array, count: int) -> Array:
    """(B, count): the pixel under the centre of each equal part of a span, given as fractions."""
    starts, ends = spans[:, :1], spans[:, 1:]
    places = (starts + (ends - starts) * (np.arange(count) + 0.5) / count) * lengths
    pixels: Array = np.minimum((places + TIE).astype(np.intp), lengths - 1)
    return pixels


def _refuse_other_pads(store: Store) -> None:
    fields = filter(None, (mask_field(one.contents.schema) for one in store.all_stored))
    pads = sorted({MaskRules.of(field).mask_pad for field in fields})
    if len(pads) > 1:
        raise UsageError(
            f'border="constant" fills a mask with its --mask-pad, and {store.name} have '
            f"{listed(map(str, pads))}",
            advice='Pack them with the same --mask-pad, or use border="reflect".',
        )
