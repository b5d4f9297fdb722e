"""What masks from every source share: how they are stored."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeprep.fields.mask.rules import MASK, MaskRules, lossless_encoding
from pipeprep.fields.source import FieldSource
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage
from pipeprep.model.schema import Field


class MaskSource(FieldSource):
    name = MASK
    is_target = True
    rules: MaskRules
    deep = False  # whether the sources' values need 16 bits

    def field(self, image: Field, encodings: Sequence[str], old: Field | None) -> Field:
        rules = self.rules
        if old and rules.channel_axis:  # The planes keep their places, even if one is empty now.
            before = MaskRules.of(old)
            if before.channel_axis and set(rules.classes or ()) <= set(before.classes or ()):
                rules = replace(rules, classes=before.classes)
        deep = self.deep or rules.mask_pad > 255 or (old is not None and old.dtype == "uint16")
        return Field(
            MASK,
            MASK,
            "uint16" if deep else "uint8",
            lossless_encoding(image, encodings),
            len(rules.classes or ()) if rules.channel_axis else 1,
            image.size,
            rules.as_options(),
        )

    def for_output(self, field: Field, values: Array) -> Array:
        if not np.can_cast(values.dtype, field.dtype):
            raise BadImage("it has more bits than when the run began; run this again")
        if self.rules.channel_axis and field.options["classes"] != self.rules.classes:
            planes = dict(zip(self.rules.classes or (), np.moveaxis(values, 2, 0), strict=True))
            empty = np.zeros(values.shape[:2], values.dtype)
            values = np.dstack([planes.get(name, empty) for name in field.options["classes"]])
        return values
