"""`store.masks` and `store.restore`."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from pipeprep.imaging.nearest import restored
from pipeprep.model.arrays import Array
from pipeprep.model.errors import StoreError, UsageError
from pipeprep.model.geometry import geometry_for
from pipeprep.model.masks import MaskRules, mask_field
from pipeprep.model.schema import Field
from pipeprep.model.wording import listed
from pipeprep.reader.pixel_source import PixelSource
from pipeprep.store.formats.contract import Stored


class Rows(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: Any) -> Any: ...


class Masks:
    """A store's masks, indexed as the store is. One is (H, W), or (H, W, K) with planes."""

    def __init__(self, rows: Rows, field: Field, stores: Sequence[Stored]) -> None:
        _refuse_other_classes(stores)
        self._rows, self.rules = rows, MaskRules.of(field)
        self.shape = (len(rows), *field.array_shape)
        self.dtype = np.dtype(field.dtype)

    @property
    def classes(self) -> list[str] | None:
        """The name of each value from --mask-colors, or of each plane from --rle-class."""
        return list(self.rules.classes) if self.rules.classes else None

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        masks = self._rows[index]
        if self.rules.channel_axis:
            return masks
        return [mask[..., 0] for mask in masks] if isinstance(masks, list) else masks[..., 0]

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def __repr__(self) -> str:
        return f"<Masks {self.shape} {self.dtype}>"


def _refuse_other_classes(stores: Sequence[Stored]) -> None:
    """In a concatenation, a value or a plane must mean the same in every row."""
    fields = filter(None, (mask_field(one.contents.schema) for one in stores))
    lists = {tuple(rules.classes) for rules in map(MaskRules.of, fields) if rules.classes}
    if len(lists) > 1:
        raise UsageError(
            f"their masks differ in classes: {' against '.join(map(listed, sorted(lists)))}",
            advice="Pack them with the same --mask-colors, or --like the first.",
        )


def restore(mask: Any, pixels: PixelSource, row: Array) -> Array:
    """`mask` on the upright original of this row."""
    if row.ndim:
        raise UsageError("restore takes one row's position and its mask")
    ((stored, _, (own_row,)),) = pixels.origins(row[None])
    size = stored.contents.rows[["source_height", "source_width"]][own_row].tolist()
    if not all(size):
        raise StoreError(
            "this row was packed or resized by a version that did not record its original's size",
            advice="Pack the originals again, under a new name.",
        )
    values = np.asarray(mask)
    if values.ndim not in (2, 3) or not values.size:
        raise UsageError(f"restore takes one mask, (H, W) or (H, W, K), not {values.shape}")
    geometries = []
    for step in stored.contents.steps:
        geometries.append(geometry_for(size, 1, step.size, step.fit))
        size = geometries[-1].canvas_size
    return restored(values, geometries)
