"""The kinds of field that a row can have besides its image. Each is a subclass of `FieldKind`."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING

from pipeprep.config.option import flag
from pipeprep.fields.kind import FieldKind
from pipeprep.imaging.functions.transform import Function, Transform, load_function
from pipeprep.model.arrays import Array, texts
from pipeprep.model.errors import Fault, UsageError
from pipeprep.model.geometry import Size
from pipeprep.model.schema import IMAGE, Field, Schema

if TYPE_CHECKING:  # Reading a store loads none of these.
    from pipeprep.config.settings import BuildSettings, VerifySettings
    from pipeprep.fields.source import FieldFiles, FieldSource, Inputs
    from pipeprep.store.contents import Contents
    from pipeprep.tables.merge import Table


@cache
def _by_name() -> dict[str, type[FieldKind]]:
    from pipeprep.fields.boxes.kind import BoxKind
    from pipeprep.fields.mask.kind import Mask

    return {kind.name: kind for kind in (Mask, BoxKind)}


def register(kind: type[FieldKind]) -> None:
    _by_name()[kind.name] = kind


def kinds() -> list[type[FieldKind]]:
    """In the order of their fields in a store."""
    return list(_by_name().values())


def kind_of(field: Field) -> type[FieldKind]:
    """A field of an unknown kind gets the plain `FieldKind`, and can still be read and copied."""
    return _by_name().get(field.kind, FieldKind)


def sources_for(given: "Inputs") -> tuple["FieldSource", ...]:
    sources = tuple(source for kind in kinds() if (source := kind.source_for(given)))
    for name in ("assume_empty", "mask_frame"):
        if getattr(given.settings, name) and not sources:
            raise UsageError(f"{flag(name)} needs --masks, --rle or --boxes")
    return sources


def default_fit(names: Iterable[str]) -> str | None:
    """The fit that these kinds ask for."""
    fits = (_by_name().get(name, FieldKind).default_fit for name in names)
    return next(filter(None, fits), None)


def stored_as(
    source: "FieldSource", image: Field, encodings: Sequence[str], old: Field | None
) -> Field:
    field = source.field(image, encodings, old)
    if field.encoding not in encodings:
        raise UsageError(
            f"this output cannot hold the field {field.name}, which is {field.encoding}",
            advice="Pack a .h5 or .tfrec store from the originals.",
        )
    return field


def record_features(field: Field, values: Array, size: Size) -> dict[str, Array]:
    return kind_of(field).record_features(field, values, size)


def load_transform(given: str | Function | None) -> Transform | None:
    probes = {kind.name: kind.probe for kind in kinds()}
    with_items = [kind.name for kind in kinds() if kind.has_items]
    if given is None:
        return None
    return Transform(*load_function(given, "--transform"), probes, with_items)


def check_transform(transform: Transform, schema: Schema) -> None:
    """It must take every field, or it could move the image and leave one behind."""
    if others := [field for field in schema if field.kind != IMAGE]:
        names = [field.name for field in others]
        kind_of(others[0]).check_function(names, transform.name, transform.function, "image")


def refuse_options(settings: "BuildSettings") -> None:
    for kind in kinds():
        kind.refuse_options(settings)


def recorded_sources(
    contents: "Contents", source: str, settings: "VerifySettings"
) -> list["FieldFiles"]:
    recorded = contents.options.get("fields", {})
    found = (kind.recorded_source(recorded.get(kind.name), source, settings) for kind in kinds())
    return list(filter(None, found))


def table_changes(contents: "Contents", table: "Table") -> tuple[list[Fault], "Table"]:
    """What differs in the fields' columns, then the rest as `without_columns` gives it."""
    from pipeprep.tables.rows.field_columns import FieldColumns, with_blank_rows, without_columns

    changes, columns = [], []
    for name, how_found in contents.options.get("fields", {}).items():
        if how_found.get("blank_rows"):
            gone = sorted(set(texts(contents.labels.ids)) - set(table.ids))
            table = with_blank_rows(table, gone)
        faults, own = _by_name().get(name, FieldKind).table_changes(contents, how_found, table)
        changes += faults
        columns += own
    return changes, without_columns(table, FieldColumns(tuple(columns)), compare_others=False)
