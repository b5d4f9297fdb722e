"""What a kind of field supplies, besides the means of reading it.

A kind is a class with no state, and its methods take the `Field` that a store records. Values are
(H, W, C) arrays. A field of zero or more items an image is raw, has no `size`, and is (K, 1, D).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pipeprep.fields.reading import FieldReading
from pipeprep.model.arrays import Array
from pipeprep.model.errors import Fault
from pipeprep.model.geometry import Geometry, Size
from pipeprep.model.schema import Field

if TYPE_CHECKING:  # Reading a store loads none of these.
    from PIL.Image import Image

    from pipeprep.config.settings import BuildSettings, VerifySettings
    from pipeprep.fields.source import FieldFiles, FieldSource, Inputs
    from pipeprep.store.contents import Contents
    from pipeprep.tables.rows.field_columns import FieldRows


@dataclass(frozen=True)
class FieldOverview:
    """A field as `info` shows it. Its members are the JSON."""

    dtype: str

    @property
    def headline(self) -> str:
        return self.dtype

    def lines(self) -> list[tuple[str, str]]:
        return []


class FieldKind(FieldReading):
    name: str
    default_fit: str | None = None
    has_classes = False  # If so, folds are stratified by `classes_in`.

    @classmethod
    def source_for(cls, given: "Inputs") -> "FieldSource | None":
        """Where a job's values come from; None if it does not ask for this field.

        The images may be a resized folder's, on which the originals' coordinates do not lie.
        """
        raise NotImplementedError

    @classmethod
    def fitted(cls, field: Field, values: Array, geometry: Geometry) -> Array:
        """The values of an upright image, once that is cropped, scaled and padded so."""
        return values

    @classmethod
    def repacked(cls, field: Field, image: Field, encodings: Sequence[str]) -> Field:
        """How a source store's field is stored beside this image, given the output's encodings."""
        return field

    @classmethod
    def refuse_options(cls, settings: "BuildSettings") -> None:
        """Raise UsageError for an option of this kind, since the source is a store."""

    @classmethod
    def classes_in(cls, field: Field, values: Array) -> Array:
        """The numbers of the classes that one stored row shows."""
        raise NotImplementedError

    @classmethod
    def recorded_source(
        cls, how_found: dict[str, Any] | None, source: str, settings: "VerifySettings"
    ) -> "FieldFiles | None":
        """For `verify --source`, if it has files. `how_found` is None without such a field."""
        raise NotImplementedError

    @classmethod
    def table_changes(
        cls, contents: "Contents", how_found: dict[str, Any], rows: "FieldRows"
    ) -> tuple[list[Fault], list[str]]:
        """For `verify --labels`: what differs in the columns that it reads, and those columns."""
        return [], []

    @classmethod
    def overview(cls, field: Field, rows: Iterable[Array]) -> FieldOverview:
        return FieldOverview(field.dtype)

    @classmethod
    def drawn(cls, field: Field, values: Array, tile: "Image", size: Size) -> "Image":
        """A tile of the preview with the values on it. The stored image is of this size."""
        return tile
