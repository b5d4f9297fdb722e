"""The kinds of field that a row can have besides its image. Each is a subclass of `FieldKind`."""

from functools import cache

from pipeprep.fields.kind import FieldKind
from pipeprep.model.schema import Field


@cache
def _by_name() -> dict[str, type[FieldKind]]:
    from pipeprep.fields.mask.kind import Mask

    return {Mask.name: Mask}


def register(kind: type[FieldKind]) -> None:
    _by_name()[kind.name] = kind


def kinds() -> list[type[FieldKind]]:
    """In the order of their fields in a store."""
    return list(_by_name().values())


def kind_of(field: Field) -> type[FieldKind]:
    """A field of an unknown kind gets the plain `FieldKind`, and can still be read and copied."""
    return _by_name().get(field.kind, FieldKind)
