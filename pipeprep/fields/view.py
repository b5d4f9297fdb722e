"""What `store.masks` and its like share."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from pipeprep.fields.kind import FieldKind
from pipeprep.model.arrays import Array
from pipeprep.model.schema import Field


class FieldView:
    """A field's rows with the axes that users get, indexed as the store is."""

    def __init__(self, rows: Any, kind: type[FieldKind]) -> None:
        """`rows` is the view that `store.field` gives."""
        self._rows = rows
        self._field: Field = rows.pixels.field
        self._shaped = partial(kind.shaped, self._field)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        rows = self._rows[index]
        return list(map(self._shaped, rows)) if isinstance(rows, list) else self._shaped(rows)

    def __iter__(self) -> Iterator[Array]:
        return map(self._shaped, self._rows)
