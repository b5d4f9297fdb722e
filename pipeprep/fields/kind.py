"""What a kind of field supplies, for packing, inspecting and reading.

A field is either a *raster* that covers the image, (H, W, C), or a list of zero or more *items*,
which is raw, has no `size`, and is (K, 1, D). The reader moves a raster by itself, with no value
blended. For items it works out the matrix that the image followed, and the kind applies it.

A reader has only the store, so a kind has no state, and its methods take the store's `Field`.
"""

import colorsys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeprep.imaging.codecs import decode_into
from pipeprep.imaging.functions.transform import takes
from pipeprep.model.arrays import Array
from pipeprep.model.errors import Fault, UsageError
from pipeprep.model.geometry import Geometry, Size
from pipeprep.model.schema import Field
from pipeprep.store.formats.contract import Stored

if TYPE_CHECKING:  # Reading a store loads none of these.
    from PIL.Image import Image

    from pipeprep.config.settings import BuildSettings, VerifySettings
    from pipeprep.fields.source import FieldFiles, FieldSource, Inputs
    from pipeprep.files.listing import Samples
    from pipeprep.store.contents import Contents
    from pipeprep.tables.merge import Table


_GOLDEN_TURN = 0.381966  # Each class's hue is this far round from the last, so none repeats.


def class_color(number: int) -> tuple[int, ...]:
    return tuple(map(int, colorsys.hsv_to_rgb(number * _GOLDEN_TURN % 1, 1, 255)))


@dataclass(frozen=True)
class FieldOverview:
    """A field as `info` shows it. Its members are the JSON."""

    dtype: str

    @property
    def headline(self) -> str:
        return self.dtype

    def lines(self) -> list[tuple[str, str]]:
        return []


class FieldKind:
    """The defaults suit the image, and any field that is only read with `store.field`."""

    name: str
    default_fit: str | None = None
    has_classes = False  # If so, folds are stratified by `classes_in`.
    in_batches = False  # whether it follows its image, in the target's place
    has_items = False
    plural = "other fields"  # for messages
    holds = "values"  # for messages

    @classmethod
    def source_for(cls, given: "Inputs") -> "FieldSource | None":
        """Where a job's values come from; None if it does not ask for this field.

        The images may be a resized folder's, on which the originals' coordinates do not lie.
        """
        raise NotImplementedError

    @classmethod
    def check_samples(cls, given: "Inputs", samples: "Samples") -> None:
        """Raise DataError if files of this kind would be taken for images, with no table's word."""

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
        cls, contents: "Contents", how_found: dict[str, Any], table: "Table"
    ) -> tuple[list[Fault], list[str]]:
        """For `verify --labels`: what differs in the columns that it reads, and those columns."""
        return [], []

    @classmethod
    def record_features(cls, field: Field, values: Array, size: Size) -> dict[str, Array]:
        """For items: lists that other tools look for in a TFRecord, whose image is of this size."""
        return {}

    @classmethod
    def in_words(cls, field: Field, entries: Array) -> str:
        """For the summary of a build, from the field's index entries."""
        planes = f"{field.depth} planes of " if field.depth > 1 else ""
        return f"{planes}{field.dtype}, {field.encoding}"

    @classmethod
    def overview(cls, field: Field, rows: Iterable[Array]) -> FieldOverview:
        return FieldOverview(field.dtype)

    @classmethod
    def drawn(cls, field: Field, values: Array, tile: "Image", size: Size) -> "Image":
        """A tile of the preview with the values on it. The stored image is of this size."""
        return tile

    @classmethod
    def probe(cls, image: Array) -> Array:
        """Fixed values for this image, not all 0. A user's function is known by what it does."""
        return image[..., 0]

    @classmethod
    def decode_payload(cls, field: Field, out: Array, payload: bytes) -> None:
        """Fill the (H, W, C) `out` from a payload that is not raw."""
        decode_into(out, payload, field.encoding)

    @classmethod
    def shaped(cls, field: Field, values: Any) -> Any:
        """One stored row or a batch, array or tensor, with the axes that users get."""
        if cls.has_items:
            return values[..., 0, :]
        return values if len(field.array_shape) == 3 else values[..., 0]

    @classmethod
    def loss_dtype(cls, field: Field, whole: str) -> str:
        """The type that models get. `whole` is the framework's type for class numbers."""
        return "float32"

    @classmethod
    def border_value(cls, fields: Sequence[Field], stores: str) -> int:
        """What a raster holds past its edge. `fields` has one for each of the named stores."""
        return 0

    @classmethod
    def moved(cls, field: Field, items: Array, matrix: Array, size: Size) -> Array:
        """New (K, D) items, in a picture of `size`, without those that have left it.

        The 2 x 3 matrix takes (x, y, 1) in the row's pixels, counted from its corner, to (x, y).
        """
        raise NotImplementedError

    @classmethod
    def moved_in_graph(cls, field: Field, items: Any, matrix: Any, size: Size, tf: Any) -> Any:
        """As `moved`, in TensorFlow ops alone, for the centre crop of `tfrecord_dataset`."""
        raise UsageError(f"tfrecord_dataset cannot resize {cls.plural}; use tf_dataset")

    @classmethod
    def collated(cls, field: Field, values: Any, as_whole: Callable[[Any], Any]) -> Any:
        """What a model gets of a sample or a batch, after the user's functions.

        `values` is an array or tensor of any framework, and `as_whole` makes class numbers of one.
        """
        return values

    @classmethod
    def to_albumentations(cls, field: Field, values: Array, pipeline: Any) -> dict[str, Any]:
        """The keywords under which this pipeline takes a shaped row."""
        return {field.name: values}

    @classmethod
    def from_albumentations(cls, field: Field, result: dict[str, Any]) -> Any:
        return result[field.name]

    @classmethod
    def pil_maker(cls, field: Field) -> Callable[[Array], Any]:
        """What turns a shaped row into the form that goes beside a PIL image."""
        return np.asarray

    @classmethod
    def check_function(
        cls, names: Sequence[str], name: str, function: Any, *arguments: str, way_out: str = ""
    ) -> None:
        """A user's function of `arguments` must take the named fields. `way_out` is more advice."""
        if not takes(function, *arguments, **dict.fromkeys(names)):
            keywords = ", ".join([*arguments, *(f"{one}=None" for one in names)])
            raise UsageError(
                f"there are {cls.plural}, and {name} takes only the image, so it could move the "
                f"image and leave the {' and '.join(names)}",
                advice=f"Give a function of ({keywords}) that returns both. {way_out}".strip(),
            )

    @classmethod
    def check_joined(cls, field: Field, stores: Sequence[Stored]) -> None:
        """Raises UsageError unless the field means the same in all these stores."""

    @classmethod
    def restore(cls, values: Any, geometries: Sequence[Geometry]) -> Array:
        """A prediction for a row, on the upright original that went through these geometries."""
        raise NotImplementedError
