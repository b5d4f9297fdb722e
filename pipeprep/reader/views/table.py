"""A store's table as users see it, and as a model's features."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from pipeprep.model.arrays import Array, blanks, is_text, readable, text_array, texts, utf8
from pipeprep.model.errors import UsageError, require
from pipeprep.model.labels import Labels, find_column, named_column
from pipeprep.model.wording import counted, listed, printable, shortened

Fill = float | Mapping[str, float] | None


class Columns(dict[str, Array]):
    """Columns by name, in any letter case. Blanks are NaN among numbers and "" among text.

    It is a real dict, because pandas takes any other mapping for a list of its keys.
    """

    @classmethod
    def of(cls, labels: Labels) -> "Columns":
        return cls({name: frozen(readable(cells)) for name, cells in labels.columns.items()})

    def __missing__(self, name: str) -> Array:
        found = find_column(name, list(self)) if isinstance(name, str) else None
        if found is None:
            columns = shortened(listed(self, 40), 1000)
            raise KeyError(f"no column {shortened(repr(name))}; the table has: {columns}")
        return self[found]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and find_column(name, list(self)) is not None

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __setitem__(self, name: str, cells: Array) -> None:
        raise TypeError("a store's table cannot be changed; dict(store.table) is a copy that can")

    def __reduce__(self) -> tuple[Any, ...]:
        return Columns, (dict(self),)

    def __repr__(self) -> str:
        return f"<table of {listed(self, 40)}>"


def frozen(array: Array) -> Array:
    """Labels are shared between views, so that shuffling one in place would mislabel them all."""
    view = array.view()
    view.flags.writeable = False
    return view


def rows_with(value: Any, cells: Array, name: str) -> Array:
    """Whether each row of a column holds this value, or one of a list of values."""
    chosen = np.zeros(len(cells), bool)
    for one in value if isinstance(value, Iterable) and not isinstance(value, str) else [value]:
        if is_text(cells):
            matches = cells == utf8(str(one))
        elif isinstance(one, str):  # A number may come as text, such as from a command line.
            matches = np.isin(cells.astype(str), [one, f"{one}.0"])
        else:
            matches = cells == one
        if not np.any(matches):
            present = readable(np.unique(cells[~blanks(cells)]))
            raise UsageError(f"there is no {printable(name)} {one!r}, only {listed(present)}")
        chosen |= matches
    return chosen


def as_frame(labels: Labels) -> Any:
    pandas = require("pandas", "pandas", "to_pandas")
    own = {"id": labels.ids}
    if labels.targets is not None:
        own["target"] = np.array(labels.targets)
    columns: dict[str, Any] = {}
    for name, cells in labels.beside(own).items():
        if is_text(cells):
            columns[name] = [text or None for text in texts(cells)]
        else:
            columns[name] = list(cells) if cells.ndim > 1 else cells
    return pandas.DataFrame(columns)


def feature_matrix(labels: Labels, names: Sequence[str], fill: Fill) -> Array:
    """float32 (N, F): a number as it is, and a text column as one place for each of its values."""
    blocks = []
    for given in names:
        name = _feature_column(labels, given)
        cells = labels.columns[name]
        if is_text(cells):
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


def feature_names(labels: Labels, names: Sequence[str]) -> list[str]:
    found = []
    for name in (_feature_column(labels, given) for given in names):
        is_one_hot = is_text(labels.columns[name])
        found += [f"{name}={one}" for one in labels.categories[name]] if is_one_hot else [name]
    return found


def _feature_column(labels: Labels, given: str) -> str:
    if labels.target is None and labels.columns.keys() <= {labels.id_column}:
        raise UsageError(
            f"columns=: there is no column {given!r}, as this store has only ids",
            advice="Pack it with the table that has the features. A sample submission gives only "
            'the order of the rows, so give both: labels=["sample_submission.csv", "test.csv"].',
        )
    name = named_column(given, labels.columns, "columns=")
    if is_text(labels.columns[name]) and name not in labels.categories:
        raise UsageError(f"column {name!r} has too many different values to be a feature")
    return name
