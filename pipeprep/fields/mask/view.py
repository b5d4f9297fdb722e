"""`store.masks`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeprep.fields.mask.reading import MaskReading
from pipeprep.fields.mask.rules import MaskRules
from pipeprep.model.arrays import Array
from pipeprep.model.schema import Field


class Masks:
    """A store's masks, indexed as the store is. One is (H, W), or (H, W, K) with planes.

        first, several = store.masks[0], store.masks[:8]

    `shape`, `dtype` and `classes` describe them all.
    """

    def __init__(self, rows: Any, field: Field) -> None:
        """`rows` is the view that `store.field` gives."""
        self._rows, self._field, self.rules = rows, field, MaskRules.of(field)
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
        return list(map(self._shaped, masks)) if isinstance(masks, list) else self._shaped(masks)

    def __iter__(self) -> Iterator[Array]:
        return map(self._shaped, self._rows)

    def _shaped(self, masks: Array) -> Any:
        return MaskReading.shaped(self._field, masks)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def __repr__(self) -> str:
        return f"<Masks {self.shape} {self.dtype}>"
