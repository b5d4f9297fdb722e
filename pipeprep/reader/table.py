"""A store's table, as users see it."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Real

import numpy as np

from pipeprep.model.arrays import Array, blanks, is_text, readable, text_array
from pipeprep.model.errors import UsageError
from pipeprep.model.labels import Labels, find_column, named_column
from pipeprep.model.wording import counted, listed

Fill = float | Mapping[str, float] | None


class Table(Mapping[str, Array]):
    """Columns by name, in any letter case. Blanks are NaN among numbers and "" among text."""

    def __init__(self, labels: Labels) -> None:
        self._columns = labels.columns
        self._decoded: dict[str, Array] = {}

    def __getitem__(self, name: str) -> Array:
        found = find_column(name, self._columns)
        if found is None:
            raise KeyError(f"no column {name!r}; the table has: {listed(self._columns, 40)}")
        if found not in self._decoded:
            self._decoded[found] = frozen(readable(self._columns[found]))
        return self._decoded[found]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        return f"<table of {listed(self._columns, 40)}>"


def frozen(array: Array) -> Array:
    """Labels are shared between views, so that shuffling one in place would mislabel them all."""
    view = array.view()
    view.flags.writeable = False
    return view


def feature_matrix(labels: Labels, names: Sequence[str], fill: Fill) -> Array:
    """float32 (N, F): a number as it is, and a text column as one place for each of its values."""
    blocks = []
    for given in names:
        name = named_column(given, labels.columns, "columns=")
        cells = labels.columns[name]
        if is_text(cells):
            if name not in labels.categories:
                raise UsageError(f"column {name!r} has too many different values to be a feature")
            blocks.append(cells[:, None] == text_array(labels.categories[name]))
            continue
        missing = blanks(cells)
        filler = fill.get(given) if isinstance(fill, Mapping) else fill
        if not isinstance(filler, Real) and missing.any():
            raise UsageError(
                f"column {name!r} has {counted(int(missing.sum()), 'blank')}",
                advice=f"Give a number to stand for them, as in fill=0 or fill={{{given!r}: 0}}.",
            )
        blocks.append(np.where(missing, filler if isinstance(filler, Real) else 0, cells)[:, None])
    return np.hstack(blocks).astype(np.float32)
