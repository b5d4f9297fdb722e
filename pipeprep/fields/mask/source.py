"""What masks from every source share: their planes, and how they are stored."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pipeprep.fields.mask.rules import MASK, MaskRules, lossless_encoding, mask_field
from pipeprep.fields.source import FieldSource
from pipeprep.files.listing import natural_order
from pipeprep.model import limits
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, DataError
from pipeprep.model.schema import Field, Schema
from pipeprep.model.wording import counted, listed


class MaskSource(FieldSource):
    name, option = MASK, "masks"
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


def planes_for(classes: Iterable[str], like: Schema, origin: str) -> list[str]:
    """Those of the --like store, if it has any, so that a plane means the same in both."""
    names = sorted(set(classes) - {""})
    if not 0 < len(names) <= limits.CHANNELS:
        raise DataError(
            f"{origin} has {counted(len(names), 'class', 'classes')}, "
            f"and a mask can have 1 to {limits.CHANNELS} planes",
            advice="Without classes, all that is marked in an image makes one mask.",
        )
    field = mask_field(like)
    known = MaskRules.of(field) if field else MaskRules()
    if not (known.channel_axis and known.classes):
        return [names[k] for k in natural_order(names)]
    if unknown := [name for name in names if name not in known.classes]:
        raise DataError(
            f"the --like store's masks have no plane for {listed(unknown)}",
            advice=f"Its classes: {listed(known.classes)}.",
        )
    return known.classes


def those_given(options: dict[str, Any]) -> dict[str, Any]:
    """A store that was made without an option does not record it, and so stays up to date."""
    return {name: value for name, value in options.items() if value}
