"""What the reader of every format gives: the images that it names, and their boxes as written."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeprep.fields.coco import Coco
from pipeprep.files.listing import natural_order
from pipeprep.model import limits
from pipeprep.model.arrays import Array
from pipeprep.model.errors import DataError, Fault
from pipeprep.model.wording import counted, listed
from pipeprep.tables.spelling import composed, plain, sharing


@dataclass(frozen=True)
class Annotations:
    label: str  # the file or folder, as messages show it
    names: list[str]  # of the images, with those that are said to have no box
    sizes: Array  # (N, 2): their stated height and width, or 0
    classes: list[str]
    box_format: str
    # These three have an entry for each box.
    owners: Array  # the place of its image in `names`
    numbers: Array  # (K, 4)
    class_of: Array
    files: Sequence[str] = ()  # in a folder, the one for each of `names`
    in_fractions: bool = False
    crowds: int = 0  # how many were left out


def numbered(label: str, names: Sequence[str]) -> tuple[list[str], Array]:
    """The classes, and that of each name. Whole numbers stay the numbers that they are."""
    names = list(map(composed, names))
    classes = sorted(set(names))
    # Single letters may be the characters of a text.
    if alike := sharing(
        [one for one in classes if len(one) > 1], lambda one: plain(one).rstrip(".")
    ):
        raise DataError(
            f"{label} has classes that are spelt nearly alike: {listed(map(repr, alike))}",
            advice="Spell each class in one way, or give different classes different names.",
        )
    numbers = [int(name) for name in classes if name.isdecimal() and len(name) < 10]
    if set(map(str, numbers)) == set(classes) and max(numbers, default=0) < limits.NUMBERED_CLASSES:
        classes = list(map(str, range(max(numbers, default=-1) + 1)))
    places = {classes[k]: place for place, k in enumerate(natural_order(classes))}
    return list(places), np.array([places[name] for name in names], np.int64)


def of_coco(coco: Coco) -> Annotations:
    kept = ~coco.is_crowd
    if len(lacking := coco.owners[kept & ~np.isfinite(coco.bboxes).all(axis=1)]):
        raise DataError(
            f"{coco.label} has {counted(len(lacking), 'annotation')} with no bbox of four numbers",
            [Fault(coco.names[place], "has one") for place in np.unique(lacking)],
            "Correct or remove them.",
        )
    return Annotations(
        coco.label,
        coco.names,
        coco.sizes,
        list(coco.categories.values()),
        "xywh",
        coco.owners[kept],
        coco.bboxes[kept],
        np.searchsorted(list(coco.categories), coco.category_ids[kept]),
        crowds=int(coco.is_crowd.sum()),
    )
