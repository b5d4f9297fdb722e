"""Strata for the folds that come from a field's values, such as the classes that a row shows.

They are known only once the rows are made, so they are read back from the payloads.
"""

from collections.abc import Sequence

import numpy as np

from pipeprep.fields import kind_of
from pipeprep.model.arrays import Array
from pipeprep.model.labels import Labels
from pipeprep.model.multi_hot import MultiHot
from pipeprep.packing.plan.reuse import RowPlaces
from pipeprep.store.contents import Contents
from pipeprep.store.payloads import read_values


def rarest_classes(contents: Contents, row_places: RowPlaces) -> list[Array]:
    """For each field that holds classes, the rarest one in each row, or -1."""
    numbers = [k for k, field in enumerate(contents.schema) if kind_of(field).has_classes]
    return [_rarest(number, contents, row_places) for number in numbers]


def _rarest(number: int, contents: Contents, row_places: RowPlaces) -> Array:
    field, entries = contents.schema[number], contents.index[:, number]
    donor_of = row_places.donor_of[row_places.present]
    present = [np.zeros(0, np.int64)] * len(contents)
    for place, donor in enumerate(row_places.donors):
        theirs = np.flatnonzero(donor_of == place)
        # The commit reports a damaged one.
        for position, values in read_values(donor.part_path, field, entries[theirs]):
            present[theirs[position]] = kind_of(field).classes_in(field, values)
    indices = np.concatenate(present)
    sets = MultiHot(indices, np.cumsum([0, *map(len, present)]), int(indices.max(initial=0)) + 1)
    return np.asarray(Labels(contents.labels.ids, targets=sets).class_of_rows())


def divided_by(strata: Array, classes: Sequence[Array]) -> Array:
    """The strata, with those of the first column divided further by these classes."""
    lines = np.column_stack([strata[:, 0], *classes])
    finer = np.unique(lines, axis=0, return_inverse=True)[1].ravel()
    return np.column_stack([finer, strata[:, 1:]])
