"""`store.stack`: which rows make each stack, in which order, and the labels that they share."""

from collections.abc import Sequence

import numpy as np

from pipeprep.files.listing import natural_order
from pipeprep.model import conversions, limits
from pipeprep.model.arrays import Array, blanks, is_text, readable, text_array, texts
from pipeprep.model.errors import Fault, UsageError
from pipeprep.model.labels import Labels, find_column, named_column
from pipeprep.model.series import POSITION, SERIES
from pipeprep.model.wording import counted, listed, printable
from pipeprep.reader.batches.arguments import check_whole
from pipeprep.tables.folds.groups import blank_groups

Names = str | Sequence[str]


class Stacks:
    """The rows that share their values of some columns. A stack's *leader* is its first row."""

    def __init__(self, labels: Labels, by: Names) -> None:
        self.labels = labels
        self.names = [named_column(name, labels.columns, "stack") for name in _listed(by)]
        words = [
            texts(cells) if is_text(cells) else [str(n).removesuffix(".0") for n in cells.tolist()]
            for cells in (labels.columns[name] for name in self.names)
        ]
        self.ids = text_array(list(map("/".join, zip(*words, strict=True))))  # for each row
        _, firsts, stack_of_row = np.unique(self.ids, return_index=True, return_inverse=True)
        self.leaders = firsts[stack_of_row]

    def pick(self, count: int, order: Names | None, done: Array) -> tuple[Array, Labels]:
        """The (N, count) positions of each stack's rows, and its labels.

        `done` has the conversions of each row. Stacks come in the order of their leaders.
        """
        labels, count = self.labels, check_whole("count", count, 1)
        for name in self.names:
            self._refuse_rows(blank_groups(labels, name), printable(name))
        if labels.targets is not None:
            self._refuse(
                self._differ(np.asarray(labels.targets)),
                "the target differs",
                "Give each image its stack's target with with_targets(array), or drop them all: "
                "with_targets(None).",
            )
        self._refuse_two_folds()
        in_order = self._in_order(self._usual_order(done) if order is None else _listed(order))
        firsts, starts, sizes = np.unique(self.leaders[in_order], True, return_counts=True)
        if len(firsts) * count > limits.EPOCH_ROWS:
            raise UsageError(f"stacks may have {limits.EPOCH_ROWS:,} images; lower the count")
        shares = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
        picked = starts[:, None] + np.round(shares * (sizes[:, None] - 1)).astype(np.int64)
        shared = {name: one for name, one in labels.columns.items() if not self._differ(one).any()}
        by_row = Labels(self.ids, shared, None, labels.target, labels.targets, labels.categories)
        return in_order[picked], by_row.take(firsts)

    def _usual_order(self, done: Array) -> list[str]:
        columns = self.labels.columns
        if not ((done & conversions.DICOM).any() or POSITION in columns):
            return ["id"]
        other = 'Or give order=, which may be "id".'
        positions = columns.get(POSITION, np.full(len(done), np.nan))
        self._refuse_rows(blanks(positions), "DICOM position among the slices of a series", other)
        if SERIES in columns:
            advice = f'Stack by "{SERIES}", or keep one series of each with subset. {other}'
            self._refuse(self._differ(columns[SERIES]), "the DICOM series differs", advice)
        return [POSITION]

    def _in_order(self, order: list[str]) -> Array:
        """The rows, stack by stack."""
        columns, keys = {"id": self.labels.ids} | self.labels.columns, [self.leaders]
        names = [named_column(name, columns, "order=") for name in order]
        for name in names:
            self._refuse_rows(blanks(columns[name]), f"{printable(name)} to order by")
            keys.append(_as_numbers(columns[name]))
        in_order: Array = np.lexsort(keys[::-1])
        tied = np.all([key[in_order[1:]] == key[in_order[:-1]] for key in keys], axis=0)
        self._refuse(
            in_order[1:][tied],
            f"two images have the same {listed(map(printable, names))}",
            "Stack by more columns, as in stack([a, b], ...). Or say what decides between them, "
            f"as in order={[*names, 'column' if 'id' in names else 'id']}.",
        )
        return in_order

    def _differ(self, cells: Array) -> Array:
        """Whether each row's cell is unlike its leader's."""
        differ = (cells != cells[self.leaders]) & ~(blanks(cells) & blanks(cells[self.leaders]))
        return np.asarray(differ.any(axis=tuple(range(1, cells.ndim))))

    def _refuse_two_folds(self, among: Array | None = None) -> None:
        """`among` are rows, whose stacks alone count."""
        if self.labels.folds is not None:
            counts = True if among is None else np.isin(self.leaders, self.leaders[among])
            self._refuse(
                self._differ(self.labels.folds) & counts,
                "the fold differs",
                "Such a stack would be in both training and validation. Pack again with "
                f'group="{printable(self.names[-1])}" and overwrite=True; no image is decoded '
                "again.",
            )

    def refuse_cut(self, places: Array, whole: Labels, rows: Array) -> None:
        """A view from `split` has one side of a stack only, so its store's labels count too.

        These `places` of the view are those `rows` of the store.
        """
        in_view, stored = self.labels.folds, whole.folds
        if in_view is None or stored is None:
            return
        # Folds that `with_columns` has replaced no longer count.
        are_stored = readable(in_view[places]).tolist() == readable(stored[rows]).tolist()
        if are_stored and all(find_column(name, whole.columns) for name in self.names):
            Stacks(whole, self.names)._refuse_two_folds(rows)

    def _refuse(self, rows: Array, what: str, advice: str) -> None:
        if len(names := np.unique(self.ids[rows])):
            shown = f"{counted(len(names), 'stack')}: {listed(map(printable, texts(names)), 5)}"
            raise UsageError(f"{what} within {shown}", advice=advice)

    def _refuse_rows(self, wrong: Array, lacking: str, other: str = "") -> None:
        if faults := [Fault(name, f"has no {lacking}") for name in texts(self.labels.ids[wrong])]:
            advice = f"Leave such images out with subset. {other}".strip()
            raise UsageError(f"{counted(len(faults), 'image')} cannot be stacked", faults, advice)


def _listed(names: Names) -> list[str]:
    return list(map(str, names if isinstance(names, list | tuple) and names else [names]))


def _as_numbers(cells: Array) -> Array:
    """Text that is no number is ranked, with slice2 before slice10."""
    if not is_text(cells):
        return cells
    distinct, of_row = np.unique(cells, return_inverse=True)
    try:
        # Python reads 1_10 as a number.
        return np.array([float(text.replace("_", "/")) for text in texts(distinct)])[of_row]
    except ValueError:
        return np.argsort(natural_order(texts(distinct)))[of_row]
