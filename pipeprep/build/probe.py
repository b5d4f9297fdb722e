"""What the recipe has to learn from the images themselves: their depth, and their common size.

A source that an existing output was made from, and that has not changed, is not read for that.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from pipeprep.build.sources import read_sample
from pipeprep.imaging.registry import open_picture
from pipeprep.imaging.sample import Sample
from pipeprep.model import conversions
from pipeprep.model.arrays import Array, locate
from pipeprep.model.errors import BadImage, DataError, UsageError
from pipeprep.model.recipe import Steps
from pipeprep.store.as_source import StoreRows
from pipeprep.store.contents import Contents
from pipeprep.tables.catalog import Catalog


@dataclass(frozen=True)
class Probe:
    images: Catalog
    hashes: Array  # of the images' sources, as far as they are known
    existing: Sequence[Contents]

    def all_deep(self) -> bool:
        """Whether every image has more than 8 bits. The first one nearly always settles that."""
        deep = np.zeros(len(self.images), bool)
        for old in self.existing:
            rows, done = self._known_to(old)
            if old.recipe.dtype == "uint16":
                deep[rows] = done & conversions.WIDENED == 0
                if not deep[rows].all():
                    return False
            elif old.recipe.dtype == "uint8" and not (done & conversions.NARROWED).all():
                return False
        found = bool(deep.any())
        for files in self._readable(~deep):
            with suppress(BadImage):
                if not all(open_picture(data, use_profile=False).deep for data in files):
                    return False
                found = True
        return found

    def common_size(self, steps: Steps) -> tuple[int, int]:
        """Without --size, every image must have the size of the first."""
        if isinstance(tree := self.images.listing.tree, StoreRows):
            return tree.contents.rows[["height", "width"]][0].tolist()  # type: ignore[no-any-return]
        for old in self.existing:
            if old.steps == steps and old.schema[0].size and len(self._known_to(old)[0]):
                return old.schema[0].size
        for files in self._readable(np.ones(len(self.images), bool)):
            try:
                shape = Sample(files, steps[-1]).shape(steps[-1])
                steps[-1].check_shape(shape)
            except BadImage:
                continue
            except UsageError:
                raise DataError(
                    "the images are too large to store as they are; give --size"
                ) from None
            return shape[:2]
        return 1, 1  # No image can be read, and the run will say why.

    def _known_to(self, old: Contents) -> tuple[Array, Array]:
        """The rows whose sources `old` was made from, and the conversions that they needed."""
        found = locate(self.hashes, old.rows["source"])
        rows = np.flatnonzero((found >= 0) & (self.hashes != 0))
        return rows, old.rows["conversions"][found[rows]]

    def _readable(self, rows: Array) -> Iterator[list[bytes]]:
        order = self.images.reading_order()
        for row in order[rows[order]]:
            with suppress(BadImage):
                yield read_sample(self.images.listing.tree, self.images.files_of(row))
