"""What the reader asks of a field's kind.

A field is either a *raster* that covers the image, (H, W, C), or a list of zero or more *items*,
stored as (K, 1, D). The reader moves a raster by itself, with no value blended. For items it works
out the matrix that the image followed, and the kind applies it.

A reader has only the store, so these are class methods that take the `Field`.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from pipeprep.imaging.codecs import decode_into
from pipeprep.model.arrays import Array
from pipeprep.model.errors import UsageError
from pipeprep.model.geometry import Geometry, Size
from pipeprep.model.schema import Field
from pipeprep.store.formats.contract import Stored


class FieldReading:
    """The defaults suit the image, and any field that is only read with `store.field`."""

    in_batches: ClassVar[bool] = False  # whether it follows its image, in the target's place
    has_items: ClassVar[bool] = False
    plural: ClassVar[str] = "other fields"  # for messages
    holds: ClassVar[str] = "values"  # for messages
    albumentations_keyword: ClassVar[str | None] = None  # where it is not the field's name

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
    def pil_maker(cls, field: Field) -> Callable[[Array], Any]:
        """What turns a shaped row into the form that goes beside a PIL image."""
        return np.asarray

    @classmethod
    def check_function(
        cls, names: Sequence[str], name: str, function: Any, *arguments: str, way_out: str = ""
    ) -> None:
        """A user's function of `arguments` must take the named fields. `way_out` is more advice."""
        try:
            # A torch module's own signature takes anything.
            signature = inspect.signature(getattr(function, "forward", function))
            signature.bind(*arguments, **dict.fromkeys(names))
        except (TypeError, ValueError):
            keywords = ", ".join([*arguments, *(f"{one}=None" for one in names)])
            raise UsageError(
                f"there are {cls.plural}, and {name} takes only the image, so it could move the "
                f"image and leave the {' and '.join(names)}",
                advice=f"Give a function of ({keywords}) that returns both. {way_out}".strip(),
            ) from None

    @classmethod
    def check_joined(cls, field: Field, stores: Sequence[Stored]) -> None:
        """Raises UsageError unless the field means the same in all these stores."""

    @classmethod
    def restore(cls, values: Any, geometries: Sequence[Geometry]) -> Array:
        """A prediction for a row, on the upright original that went through these geometries."""
        raise NotImplementedError
