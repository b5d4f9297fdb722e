"""What the recipe has to learn from the images themselves: their depth, and their common size.

A source that an existing output was made from, and that has not changed, is not read for that.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from pipeprep.imaging.functions.user_decoder import UserDecoder
from pipeprep.imaging.registry import needs_isolation, open_picture
from pipeprep.imaging.sample import Sample
from pipeprep.imaging.wanted import wanted_by
from pipeprep.model import conversions
from pipeprep.model.arrays import Array, locate
from pipeprep.model.errors import BadImage, DataError, MissingExtra, UsageError
from pipeprep.model.geometry import Size
from pipeprep.model.recipe import Recipe, Steps
from pipeprep.packing.inputs.large_files import SampleFiles
from pipeprep.store.contents import Contents
from pipeprep.tables.catalog import Catalog

T = TypeVar("T")
_FILES_TO_TRY = 3


@dataclass(frozen=True)
class SizeGuess:
    """What size a --decode function will give a file. To ask it would decode each file twice."""

    constant: Size | None = None  # Without one, it is the size in the file's header.

    def __call__(self, files: list[bytes], recipe: Recipe) -> Size | None:
        return self.constant or _size_of(files, recipe)


@dataclass(frozen=True)
class Probe:
    images: Catalog
    hashes: Array  # of the images' sources, as far as they are known
    existing: Sequence[Contents]
    decoder: UserDecoder | None = None

    def all_deep(self, recipe: Recipe) -> bool:
        """Whether every image has more than 8 bits. The first one nearly always settles that."""
        if recipe.window:
            return False
        if recipe.decode:
            return self._decodes_deep(recipe)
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
        for files in self._readable(recipe, ~deep):
            with suppress(BadImage):
                if not all(_is_deep(data, recipe) for data in files):
                    return False
                found = True
        return found

    def _decodes_deep(self, recipe: Recipe) -> bool:
        """The first file speaks for all, since asking each would decode them all twice."""
        for old in self.existing:
            if old.recipe.decode_hash == recipe.decode_hash and len(self._known_to(old)[0]):
                return old.recipe.dtype == "uint16"
        return self._of_first(recipe, lambda sample: sample.source.is_deep(), False)

    def band_count(self, recipe: Recipe) -> int:
        """What --bands all stands for: as many as in the output, or else in the first image."""
        for old in self.existing:
            if old.recipe.all_bands and len(self._known_to(old)[0]):
                return len(old.recipe.bands)
        return self._of_first(recipe, lambda sample: sample.source.band_count(), 0)

    def common_size(self, steps: Steps) -> tuple[int, int]:
        """Without --size, every image must have the size of the first."""
        for old in self.existing:
            if old.steps == steps and old.schema[0].size and len(self._known_to(old)[0]):
                return old.schema[0].size
        last = steps[-1]
        size = self._of_first(last, lambda sample: sample.source.geometry(last).canvas_size, (1, 1))
        try:
            steps[-1].check_shape((*size, steps[-1].depth))
        except UsageError:
            raise DataError("the images are too large to store as they are; give --size") from None
        return size

    def size_guess(self, recipe: Recipe, rows: Array) -> SizeGuess | None:
        """A way to tell the sizes that --decode gives these rows, if one holds for a few."""
        chosen = np.flatnonzero(rows)
        if not recipe.decode or len(chosen) <= _FILES_TO_TRY:
            return None
        tried = np.zeros_like(rows)
        tried[chosen[np.linspace(0, len(chosen) - 1, _FILES_TO_TRY).astype(int)]] = True
        sizes, headers_agree = set(), True
        for files in self._readable(recipe, tried):
            if size := _size_of(files, recipe, self.decoder):
                sizes.add(size)
                headers_agree &= size == _size_of(files, recipe)
        if sizes and headers_agree:
            return SizeGuess()
        return SizeGuess(*sizes) if len(sizes) == 1 else None

    def _of_first(self, recipe: Recipe, ask: Callable[[Sample], T], default: T) -> T:
        """The first readable image's answer. If there is none, the run will say why."""
        for files in self._readable(recipe):
            with suppress(BadImage):
                return ask(Sample(files, recipe, decoder=self.decoder))
        return default

    def _known_to(self, old: Contents) -> tuple[Array, Array]:
        """The rows whose sources `old` was made from, and the conversions that they needed."""
        found = locate(self.hashes, old.rows["source"])
        rows = np.flatnonzero((found >= 0) & (self.hashes != 0))
        return rows, old.rows["conversions"][found[rows]]

    def _readable(self, recipe: Recipe, rows: Array | None = None) -> Iterator[list[bytes]]:
        """The files of each chosen row, or of every row. Of a slide, only the header."""
        order = self.images.reading_order()
        for row in order if rows is None else order[rows[order]]:
            with suppress(BadImage):
                listing, files = self.images.listing, self.images.files_of(row)
                found = SampleFiles(listing.tree, files, (), listing.any_kind)
                slides = found.slides(recipe) if recipe.takes_parts else []
                yield [slide.header for slide in slides] or found.whole()


def _size_of(files: list[bytes], recipe: Recipe, decoder: UserDecoder | None = None) -> Size | None:
    with suppress(BadImage, MissingExtra):
        return Sample(files, recipe, decoder=decoder).source.geometry(recipe).source_size
    return None


def _is_deep(data: bytes, recipe: Recipe) -> bool:
    if needs_isolation(data):  # DICOM, HEIC and AVIF give 8 bits unless they are told otherwise.
        return False
    return open_picture(data, use_profile=False, wanted=wanted_by(recipe)).deep
