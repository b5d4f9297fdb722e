"""`store.masks`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.errors import Fault, StoreError, UsageError
from pipeprep.model.mask_looks import SAMPLE_SIZE, Look, black_and_white, look_of, looks_in
from pipeprep.model.masks import MaskRules, mask_field
from pipeprep.model.wording import listed
from pipeprep.reader.views.image_rows import ImageRows
from pipeprep.store.formats.contract import Stored
from pipeprep.store.payloads import read_masks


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
        masks = iter(self._rows)
        return masks if self.rules.channel_axis else (mask[..., 0] for mask in masks)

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


def refuse_other_scales(stores: Sequence[Stored]) -> None:
    """For `concat`: an object must not be 1 in one store and 255 in another."""
    if len(stores) < 2:
        return
    white, ones = [], []
    for one in stores:
        looks = _looks(one)
        if black_and_white(looks).any():
            white.append(Fault(one.path.name, "has masks of 0 and white, such as 255"))
        elif set(np.unique(looks)) - {Look.UNKNOWN, Look.EMPTY, Look.ALL_WHITE} == {Look.ONES}:
            ones.append(Fault(one.path.name, "has masks of 0 and 1"))
    if white and ones:
        raise UsageError(
            "these stores cannot be joined: their masks mark an object with different values",
            ones + white,
            "Pack the latter again with --mask-threshold 128, or with --mask-map 255=1.",
        )


def _looks(stored: Stored) -> Array:
    """As the rows record them. Of rows that do not, some masks that all differ are read."""
    contents = stored.contents
    field = mask_field(contents.schema)
    if not field or (rules := MaskRules.of(field)).classes:
        return np.array([Look.UNKNOWN])
    if rules.mask_threshold or rules.rle_order:
        return np.array([Look.ONES])
    entries = contents.index[:, contents.schema.index(field)]
    looks = looks_in(entries["conversions"])
    if any(step.transform for step in contents.steps):  # It may have changed the values.
        looks[:] = Look.UNKNOWN
    unknown = np.flatnonzero(looks == Look.UNKNOWN)
    chosen = unknown[np.unique(entries["checksum"][unknown], return_index=True)[1][:SAMPLE_SIZE]]
    with suppress(StoreError):  # A store that was loaded into memory needs no file.
        for place, values in read_masks(stored.parts.__getitem__, field, entries[chosen]):
            looks[chosen[place]] = look_of(_without_padding(values, rules.mask_pad))
    return looks


def _without_padding(values: Array, pad: int) -> Array:
    is_content = values[..., 0] != pad
    if not (pad and is_content.any()):
        return values
    content: Array = values[is_content.any(axis=1)][:, is_content.any(axis=0)]
    return content
