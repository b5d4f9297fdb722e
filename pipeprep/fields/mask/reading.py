"""How masks are read: as class numbers or planes, which are moved and never blended."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from pipeprep.fields.mask.looks import SAMPLE_SIZE, Look, black_and_white, look_of, looks_in
from pipeprep.fields.mask.rules import MaskRules, mask_field
from pipeprep.fields.reading import FieldReading
from pipeprep.imaging.codecs import decode_unfiltered_into
from pipeprep.imaging.nearest import restored
from pipeprep.imaging.pixels import as_image
from pipeprep.model.arrays import Array
from pipeprep.model.errors import Fault, StoreError, UsageError
from pipeprep.model.geometry import Geometry
from pipeprep.model.schema import Field
from pipeprep.model.wording import listed
from pipeprep.store.formats.contract import Stored
from pipeprep.store.payloads import read_values


class MaskReading(FieldReading):
    in_batches = True
    plural, holds = "masks", "classes"

    @classmethod
    def decode_payload(cls, field: Field, out: Array, payload: bytes) -> None:
        decode_unfiltered_into(out, payload, field.encoding)

    @classmethod
    def loss_dtype(cls, field: Field, whole: str) -> str:
        return "float32" if MaskRules.of(field).channel_axis else whole

    @classmethod
    def border_value(cls, fields: Sequence[Field], stores: str) -> int:
        pads = sorted({MaskRules.of(field).mask_pad for field in fields})
        if len(pads) > 1:
            raise UsageError(
                f'border="constant" fills a mask with its --mask-pad, and {stores} have '
                f"{listed(map(str, pads))}",
                advice='Pack them with the same --mask-pad, or use border="reflect".',
            )
        return pads[0]

    @classmethod
    def pil_maker(cls, field: Field) -> Callable[[Array], Any]:
        if MaskRules.of(field).channel_axis:
            raise UsageError('a PIL image cannot hold the planes of these masks; use image="numpy"')
        return _as_pil

    @classmethod
    def check_joined(cls, field: Field, stores: Sequence[Stored]) -> None:
        _refuse_other_classes(stores)
        _refuse_other_scales(stores)

    @classmethod
    def restore(cls, values: Any, geometries: Sequence[Geometry]) -> Array:
        mask = np.asarray(values)
        if mask.ndim not in (2, 3) or not mask.size:
            raise UsageError(f"restore takes one mask, (H, W) or (H, W, K), not {mask.shape}")
        return restored(mask, geometries)


def _as_pil(mask: Array) -> Any:
    return as_image(mask[..., None])


def _refuse_other_classes(stores: Sequence[Stored]) -> None:
    """A value or a plane must mean the same in every row."""
    fields = filter(None, (mask_field(one.contents.schema) for one in stores))
    lists = {tuple(rules.classes) for rules in map(MaskRules.of, fields) if rules.classes}
    if len(lists) > 1:
        raise UsageError(
            f"their masks differ in classes: {' against '.join(map(listed, sorted(lists)))}",
            advice="Pack them with the same --mask-colors, or --like the first.",
        )


def _refuse_other_scales(stores: Sequence[Stored]) -> None:
    """An object must not be 1 in one store and 255 in another."""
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
        for place, values in read_values(stored.parts.__getitem__, field, entries[chosen]):
            looks[chosen[place]] = look_of(_without_padding(values, rules.mask_pad))
    return looks


def _without_padding(values: Array, pad: int) -> Array:
    is_content = values[..., 0] != pad
    if not (pad and is_content.any()):
        return values
    content: Array = values[is_content.any(axis=1)][:, is_content.any(axis=0)]
    return content
