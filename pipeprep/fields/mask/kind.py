"""The mask as a kind of field, and `store.masks`. What only packing needs is loaded late."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from pipeprep.fields.kind import FieldKind, FieldOverview
from pipeprep.fields.mask.findings import SAMPLE_SIZE, Look, black_and_white, look_of, looks_in
from pipeprep.fields.mask.rules import MASK, MaskRules, lossless_encoding, mask_field
from pipeprep.fields.mask.showing import mask_overview, with_mask
from pipeprep.fields.view import FieldView
from pipeprep.imaging import nearest
from pipeprep.imaging.codecs import decode_unfiltered_into
from pipeprep.model.arrays import Array
from pipeprep.model.errors import Fault, StoreError, UsageError
from pipeprep.model.geometry import Geometry, Size
from pipeprep.model.schema import Field
from pipeprep.model.wording import listed
from pipeprep.store.formats.contract import Stored
from pipeprep.store.payloads import read_values

if TYPE_CHECKING:
    from pipeprep.config.settings import BuildSettings, VerifySettings
    from pipeprep.fields.source import FieldFiles, FieldSource, Inputs
    from pipeprep.files.listing import Samples
    from pipeprep.store.contents import Contents
    from pipeprep.tables.merge import Table


class Mask(FieldKind):
    name = MASK
    default_fit = "stretch"
    has_classes = in_batches = True
    plural, holds = "masks", "classes"

    @classmethod
    def source_for(cls, given: "Inputs") -> "FieldSource | None":
        from pipeprep.fields.mask.choosing import masks_for

        return masks_for(given)

    @classmethod
    def check_samples(cls, given: "Inputs", samples: "Samples") -> None:
        from pipeprep.fields.mask.strays import refuse_strays

        refuse_strays(given, samples)

    @classmethod
    def fitted(cls, field: Field, values: Array, geometry: Geometry) -> Array:
        return nearest.fitted(values, geometry, MaskRules.of(field).mask_pad, field.dtype)

    @classmethod
    def repacked(cls, field: Field, image: Field, encodings: Sequence[str]) -> Field:
        return replace(field, size=image.size, encoding=lossless_encoding(image, encodings))

    @classmethod
    def refuse_options(cls, settings: "BuildSettings") -> None:
        from pipeprep.fields.mask.choosing import refuse_options

        refuse_options(settings)

    @classmethod
    def classes_in(cls, field: Field, values: Array) -> Array:
        """Less the background and the padding."""
        rules = MaskRules.of(field)
        present = np.flatnonzero(rules.pixel_counts(values))
        if rules.channel_axis:
            return present
        classes: Array = present[(present != 0) & (present != rules.mask_pad)]
        return classes

    @classmethod
    def recorded_source(
        cls, how_found: dict[str, Any] | None, source: str, settings: "VerifySettings"
    ) -> "FieldFiles | None":
        from pipeprep.fields.mask.choosing import recorded_masks

        return recorded_masks(how_found or {}, source, settings.masks)

    @classmethod
    def table_changes(
        cls, contents: "Contents", how_found: dict[str, Any], table: "Table"
    ) -> tuple[list[Fault], list[str]]:
        from pipeprep.fields.mask.from_runs import run_changes

        return run_changes(contents, how_found, table)

    @classmethod
    def overview(cls, field: Field, rows: Iterable[Array]) -> FieldOverview:
        return mask_overview(field, rows)

    @classmethod
    def drawn(cls, field: Field, values: Array, tile: Image.Image, size: Size) -> Image.Image:
        return with_mask(tile, values, MaskRules.of(field))

    @classmethod
    def probe(cls, image: Array) -> Array:
        return np.asarray(image[..., 0] / image.max() * 3.5, np.uint8)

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
                f'border="constant" fills a mask with its `mask_pad=`, and {stores} have '
                f"{listed(map(str, pads))}",
                advice='Pack them with the same `mask_pad=`, or use border="reflect".',
            )
        return pads[0]

    @classmethod
    def pil_maker(cls, field: Field) -> Callable[[Array], Any]:
        if MaskRules.of(field).channel_axis:
            raise UsageError('a PIL image cannot hold the planes of these masks; use image="numpy"')
        return Image.fromarray

    @classmethod
    def check_joined(cls, field: Field, stores: Sequence[Stored]) -> None:
        _refuse_other_classes(stores)
        _refuse_other_scales(stores)

    @classmethod
    def restore(cls, values: Any, geometries: Sequence[Geometry]) -> Array:
        return nearest.restored(np.asarray(values), geometries)


class Masks(FieldView):
    """A store's masks, indexed as the store is. One is (H, W), or (H, W, K) with planes.

        first, several = store.masks[0], store.masks[:8]

    `shape`, `dtype` and `classes` describe them all.
    """

    def __init__(self, rows: Any) -> None:
        super().__init__(rows, Mask)
        self.rules, self.dtype = MaskRules.of(self._field), np.dtype(self._field.dtype)
        self.shape = (*rows.shape[:-3], *self._field.array_shape)

    @property
    def classes(self) -> list[str] | None:
        """The name of each value from --mask-colors, or of each plane."""
        return list(self.rules.classes) if self.rules.classes else None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def __repr__(self) -> str:
        return f"<Masks {self.shape} {self.dtype}>"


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
