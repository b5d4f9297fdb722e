"""Noticing black-and-white masks, whose white a loss function would take for class 255."""

import numpy as np

from pipeprep.build.job import Output
from pipeprep.model.masks import MaskRules, mask_field
from pipeprep.store.contents import Contents
from pipeprep.store.payloads import read_masks

_MASKS_LOOKED_AT = 32


def white_of_masks(output: Output, contents: Contents) -> int | None:
    """255 or 65535, if a finished store's first masks hold that and otherwise only 0."""
    field = mask_field(contents.schema)
    if field is None or output.format.in_place:
        return None
    rules = MaskRules.of(field)
    if rules.mask_pad or rules.channel_axis:  # A white value may then be padding.
        return None
    number = contents.schema.index(field)
    stored = output.format.read(output.path)
    entries, found = stored.contents.index[:_MASKS_LOOKED_AT, number], {0}
    for _, values in read_masks(stored.parts.__getitem__, field, entries):
        found.update(np.flatnonzero(rules.pixel_counts(values)).tolist())
    return max(found) if found in ({0, 255}, {0, 65535}) else None
