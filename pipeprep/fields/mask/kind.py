"""The mask as a kind of field. What only packing and inspecting need is loaded on first use."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeprep.fields.kind import FieldKind, FieldOverview
from pipeprep.fields.mask.reading import MaskReading
from pipeprep.fields.mask.rules import MASK, MaskRules, lossless_encoding
from pipeprep.imaging import nearest
from pipeprep.model.arrays import Array
from pipeprep.model.errors import Fault
from pipeprep.model.geometry import Geometry, Size
from pipeprep.model.schema import Field

if TYPE_CHECKING:
    from PIL.Image import Image

    from pipeprep.config.settings import BuildSettings, VerifySettings
    from pipeprep.fields.source import FieldFiles, FieldSource, Inputs
    from pipeprep.store.contents import Contents
    from pipeprep.tables.rows.field_columns import FieldRows


class Mask(MaskReading, FieldKind):
    name = MASK
    default_fit = "stretch"
    has_classes = True

    @classmethod
    def source_for(cls, given: "Inputs") -> "FieldSource | None":
        from pipeprep.fields.mask.choosing import masks_for

        return masks_for(given)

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
        cls, contents: "Contents", how_found: dict[str, Any], rows: "FieldRows"
    ) -> tuple[list[Fault], list[str]]:
        from pipeprep.fields.mask.from_runs import run_changes

        return run_changes(contents, how_found, rows)

    @classmethod
    def overview(cls, field: Field, rows: Iterable[Array]) -> FieldOverview:
        from pipeprep.fields.mask.showing import mask_overview

        return mask_overview(field, rows)

    @classmethod
    def drawn(cls, field: Field, values: Array, tile: "Image", size: Size) -> "Image":
        from pipeprep.fields.mask.showing import with_mask

        return with_mask(tile, values, MaskRules.of(field))
