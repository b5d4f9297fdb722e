"""What is known about each row besides its pixels: id, target and table columns."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from pipeprep.model.arrays import Array, text_array, texts
from pipeprep.model.errors import UsageError
from pipeprep.model.multi_hot import MultiHot
from pipeprep.model.wording import counted, listed

FOLD = "fold"
TARGET_NAMES = ("target", "label", "class")


@dataclass(frozen=True)
class Target:
    """How targets were made from the table.

    kind         targets          classes
    class        int64 (N,)       names each number; None for integers that cannot index a list
    real         float32 (N,)     None
    multi-label  float32 (N, K)   names each position
    vector       float32 (N, K)   None
    columns      float32 (N, K)   the column names
    soft         float32 (N, K)   names each position, or None; only a view has this kind
                 float32 (N,)     two classes, and the target is the chance of the second
    """

    kind: str
    columns: list[str]
    classes: list[str] | None = None
    separator: str | None = None

    @property
    def meaning(self) -> tuple[str, list[str]]:
        """What must be equal for two stores to have the same target."""
        return self.kind, [name.casefold() for name in self.columns]

    def __str__(self) -> str:
        names = listed(self.columns)
        if self.kind == "columns":
            return f"{counted(len(self.columns), 'column')}: {names}"
        if self.kind == "vector":
            return f"{names} (vectors)"
        if self.kind == "soft":
            return f"{names} (soft labels)"
        if self.classes is None:
            return f"{names} ({'real values' if self.kind == 'real' else 'integers'})"
        several = "multi-label, " if self.kind == "multi-label" else ""
        return f"{names} ({several}{counted(len(self.classes), 'class', 'classes')})"


@dataclass(frozen=True)
class Labels:
    """Text is held as UTF-8 bytes. A blank is empty text, or NaN among numbers."""

    ids: Array
    columns: dict[str, Array] = field(default_factory=dict)
    id_column: str | None = None
    target: Target | None = None
    targets: Array | MultiHot | None = None
    # The values of each text column that can be a one-hot feature, in the training store's order.
    categories: dict[str, list[str]] = field(default_factory=dict)
    are_parts: bool = False  # If so, a row's id is that of its file with `@0`, `@1` and so on.

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def originals(self) -> Array:
        """The id of each row's file."""
        if not self.are_parts:
            return self.ids
        return text_array([name.rpartition("@")[0] for name in texts(self.ids)])

    def as_parts(self, numbers: Array) -> Self:
        ids = text_array(list(map("{}@{}".format, texts(self.ids), numbers.tolist())))
        return replace(self, ids=ids, are_parts=True)

    def first_rows(self) -> Array:
        """Of each file."""
        return np.sort(np.unique(self.originals, return_index=True)[1])

    def by_file(self) -> Self:
        """The `first_rows`, under the ids of their files."""
        if not self.are_parts:
            return self
        rows = self.first_rows()
        return replace(self.take(rows), ids=self.originals[rows], are_parts=False)

    def take(self, rows: Array) -> Self:
        targets = self.targets
        if targets is not None:
            targets = targets.take(rows) if isinstance(targets, MultiHot) else targets[rows]
        return replace(
            self,
            ids=self.ids[rows],
            columns={name: values[rows] for name, values in self.columns.items()},
            targets=targets,
        )

    @property
    def folds(self) -> Array | None:
        name = find_column(FOLD, self.columns)
        return None if name is None else self.columns[name]

    def categories_after(self, old: "Labels") -> dict[str, list[str]]:
        """The categories for an update: old values keep their positions, and new ones follow."""
        return {
            name: list(dict.fromkeys([*old.categories.get(name, ()), *values]))
            for name, values in self.categories.items()
        }

    def check_names(self) -> None:
        """For labels read from JSON. Raises ValueError unless each list of names is one."""
        lists = list(self.categories.values())
        if self.target:
            lists += [self.target.columns, self.target.classes or []]
        if not all(type(names) is list and set(map(type, names)) <= {str} for names in lists):
            raise ValueError("its labels do not agree")

    def label_sets(self) -> MultiHot | None:
        """The targets as lists of classes, if they are rows of zeros and ones."""
        targets = self.targets
        if targets is None or isinstance(targets, MultiHot):
            return targets
        if targets.ndim == 1 or not np.isin(targets, (0, 1)).all():
            return None
        owners, indices = np.nonzero(targets)
        return MultiHot(
            indices, np.searchsorted(owners, np.arange(len(self) + 1)), targets.shape[1]
        )

    def class_of_rows(self) -> Array | None:
        """One class for each row, or None if the targets are real values.

        For soft labels it is the likeliest class. For multi-label targets it is the row's rarest
        class, or -1 if the row has none.
        """
        if self.target and self.target.kind == "class":
            return np.asarray(self.targets)
        if self.target and self.target.kind == "soft":
            chances = np.asarray(self.targets)
            return chances.argmax(axis=1) if chances.ndim == 2 else (chances > 0.5).astype(int)
        if (sets := self.label_sets()) is None:
            return None
        rarest_first = np.lexsort((np.bincount(sets.indices)[sets.indices], sets.owners))
        classes, labelled = np.full(len(self), -1), np.diff(sets.starts) > 0
        classes[labelled] = sets.indices[rarest_first[sets.starts[:-1][labelled]]]
        return classes

    def name_of_target(self, row: int) -> str:
        """A row's target in words."""
        if self.target is None or self.targets is None:
            return ""
        value, classes = self.targets[row], self.target.classes
        if value.ndim == 0:
            is_class = self.target.kind == "class" and 0 <= value < len(classes or ())
            return classes[value] if classes and is_class else str(value)
        if classes and np.isin(value, (0, 1)).all():
            return " + ".join(classes[k] for k in np.flatnonzero(value[: len(classes)]))
        return " ".join(f"{number:.4g}" for number in value)

    def beside(self, own: dict[str, Array], reserved: Iterable[str] = ()) -> dict[str, Array]:
        """A format's `own` arrays, then the columns, with `column_` before a name that is taken."""
        fields = dict(own)
        for name, values in self.columns.items():
            if name in own and np.array_equal(own[name], values):
                continue
            free = name
            while free in fields or free in reserved or (free != name and free in self.columns):
                free = f"column_{free}"
            fields[free] = values
        return fields


def find_column(name: str, columns: Iterable[str]) -> str | None:
    """The column with this name in any letter case; an exact match wins."""
    matches = [column for column in columns if column.casefold() == name.strip().casefold()]
    return name if name in matches else next(iter(matches), None)


def named_column(name: str, columns: Iterable[str], option: str) -> str:
    # A workbook's header may have line breaks, which are typed as spaces.
    on_one_line = {" ".join(column.split()): column for column in columns}
    found = find_column(name, columns) or on_one_line.get(find_column(name, on_one_line) or "")
    if found is None:
        present = listed(columns, 60) or "none"
        raise UsageError(f"{option}: there is no column {name!r}", advice=f"Columns: {present}")
    return found
