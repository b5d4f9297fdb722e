"""Strata for the folds that come from a field's values, such as the classes that a row shows.

They are known only once the rows are made, so they are read back from the payloads.
"""

from collections.abc import Callable, Sequence

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.labels import Labels
from pipeprep.model.multi_hot import MultiHot
from pipeprep.model.schema import Field
from pipeprep.packing.masks import kind as masks
from pipeprep.packing.plan.reuse import Supply
from pipeprep.store.contents import Contents
from pipeprep.store.payloads import read_masks

# By kind of field, what gives the numbers of the classes in one row's values.
_CLASSES_IN: dict[str, Callable[[Field, Array], Array]] = {masks.MaskKind.name: masks.classes_in}


def rarest_classes(contents: Contents, supply: Supply) -> list[Array]:
    """For each field that holds classes, the rarest one in each row, or -1."""
    numbers = [k for k, field in enumerate(contents.schema) if field.kind in _CLASSES_IN]
    return [_rarest(number, contents, supply) for number in numbers]


def _rarest(number: int, contents: Contents, supply: Supply) -> Array:
    field, entries = contents.schema[number], contents.index[:, number]
    donor_of = supply.donor_of[supply.present]
    present = [np.zeros(0, np.int64)] * len(contents)
    for place, donor in enumerate(supply.donors):
        theirs = np.flatnonzero(donor_of == place)
        # The commit reports a damaged one.
        for position, values in read_masks(donor.part_path, field, entries[theirs]):
            present[theirs[position]] = _CLASSES_IN[field.kind](field, values)
    indices = np.concatenate(present)
    sets = MultiHot(indices, np.cumsum([0, *map(len, present)]), int(indices.max(initial=0)) + 1)
    return np.asarray(Labels(contents.labels.ids, targets=sets).class_of_rows())


def divided_by(strata: Array, classes: Sequence[Array]) -> Array:
    """The strata, with those of the first column divided further by these classes."""
    lines = np.column_stack([strata[:, 0], *classes])
    finer = np.unique(lines, axis=0, return_inverse=True)[1].ravel()
    return np.column_stack([finer, strata[:, 1:]])
