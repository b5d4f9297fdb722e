"""`store.masks`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.errors import UsageError
from pipeprep.model.masks import MaskRules, mask_field
from pipeprep.model.wording import listed
from pipeprep.reader.image_rows import ImageRows
from pipeprep.store.formats.contract import Stored


class Masks:
    """A store's masks, indexed as the store is. One is (H, W), or (H, W, K) with planes.

        first, several = store.masks[0], store.masks[:8]

    `shape`, `dtype` and `classes` describe them all.
    """

    def __init__(self, rows: ImageRows) -> None:
        _refuse_other_classes(rows.all_stored)
        field = rows.pixels.field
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
