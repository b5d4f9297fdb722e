"""What `store.masks` and its like share."""

from collections.abc import Iterator
from typing import Any

from pipeprep.fields.kind import FieldKind
from pipeprep.model.arrays import Array
from pipeprep.model.schema import Field


class FieldView:
    """A field's rows with the axes that users get, indexed as the store is."""

    def __init__(self, rows: Any, kind: type[FieldKind]) -> None:
        """`rows` is the view that `store.field` gives."""
        self._rows, self._kind = rows, kind
        self._field: Field = rows.pixels.field

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        return self._shaped(self._rows[index])

    def _shaped(self, rows: Any) -> Any:
        if isinstance(rows, list):  # Rows of their own shapes, or stacks of those.
            return list(map(self._shaped, rows))
        return self._kind.shaped(self._field, rows)

    def __iter__(self) -> Iterator[Array]:
        return map(self._shaped, self._rows)
