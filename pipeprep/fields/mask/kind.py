"""The mask as a kind of field."""

from pipeprep.fields.kind import FieldKind
from pipeprep.fields.mask.rules import MASK


class Mask(FieldKind):
    name = MASK
