"""One sample's files, through a chain of recipes, to its payload.

A `Sample` reads its files' headers when it is made, and decodes when it is first rendered. Each
step of a chain works out a `Geometry`, applies it, runs the user's transform and encodes; the next
step starts from those bytes, as it would from the files of a resized folder.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from pipeprep.imaging import codecs, pixels
from pipeprep.imaging.refit import refitted, row_values
from pipeprep.imaging.source import Source
from pipeprep.imaging.transform import Transform
from pipeprep.model import conversions
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage
from pipeprep.model.geometry import Geometry, Size
from pipeprep.model.recipe import Recipe, Shape, Steps

T = TypeVar("T")
R = TypeVar("R")


class Rendered(NamedTuple):
    payloads: list[bytes]  # one, or one a channel when they are to be files
    shape: Shape
    conversions: int
    geometries: tuple[Geometry, ...]  # one for each step
    pixels: Callable[[], Array]  # gives the (H, W, C) values, for a signature


class Sample:
    """The files of one row. `recipe` is the first step of any chain that will be rendered."""

    def __init__(self, files: Sequence[bytes], recipe: Recipe, lenient: bool = False) -> None:
        self._source = (
            _Stack(files, recipe, lenient) if recipe.channels else Source(files[0], recipe, lenient)
        )

    def working_bytes(self, recipe: Recipe) -> int:
        return self._source.working_bytes(recipe)

    def geometry(self, recipe: Recipe) -> Geometry:
        return self._source.geometry(recipe)

    def shape(self, recipe: Recipe) -> Shape:
        return (*self._source.geometry(recipe).canvas_size, recipe.depth)

    def render(self, steps: Steps, transform: Transform | None, as_files: bool = False) -> Rendered:
        if steps[-1].from_rows:
            row = self.render(steps[:-1], transform)
            last = continued(row.payloads[0], row.shape[:2], steps[-2:], transform)
            return last._replace(
                conversions=(row.conversions | last.conversions) & ~conversions.COPIED,
                geometries=row.geometries + last.geometries,
            )
        first = self._step(steps[0], transform, as_files or len(steps) > 1)
        if len(steps) == 1:
            return first
        rest = Sample(first.payloads, steps[1]).render(steps[1:], transform, as_files)
        return rest._replace(
            conversions=(first.conversions | rest.conversions) & ~conversions.COPIED,
            geometries=first.geometries + rest.geometries,
        )

    def _step(self, recipe: Recipe, transform: Transform | None, as_files: bool) -> Rendered:
        source = self._source
        geometry = source.geometry(recipe)
        shape = (*geometry.canvas_size, recipe.depth)
        if isinstance(source, Source) and (payload := source.copied(recipe, geometry)):
            return Rendered([payload], shape, conversions.COPIED, (geometry,), source.copied_pixels)
        image = source.fitted(recipe)
        if recipe.transform and transform:
            image = transform(image)
        parts = np.dsplit(image, recipe.depth) if as_files and recipe.channels else [image]
        payloads = [codecs.encode(part, recipe.encoding, recipe.quality) for part in parts]
        return Rendered(payloads, shape, source.conversions, (geometry,), lambda: image)


def continued(payload: bytes, size: Size, steps: Steps, transform: Transform | None) -> Rendered:
    """A store's row, which the first of `steps` made, through the others."""
    geometries, done = [], 0
    for before, recipe in pairwise(steps):
        image, geometry, bits = refitted(
            row_values(payload, size, before), before, recipe, transform
        )
        payload, size = codecs.encode(image, recipe.encoding, recipe.quality), geometry.canvas_size
        geometries.append(geometry)
        done |= bits
    return Rendered([payload], (*size, steps[-1].depth), done, tuple(geometries), lambda: image)


class _Plane(Source):
    """One file of --channels: intensities, which neither a profile nor transparency may alter."""

    uses_profile = False

    def _depth(self) -> int:
        return 1

    def _reduced(self, decoded: pixels.Pixels) -> pixels.Pixels:
        return pixels.to_plane(decoded)


class _Stack:
    """The files of --channels, acting as one `Source`. Its geometry is that of the first."""

    def __init__(self, files: Sequence[bytes], recipe: Recipe, lenient: bool) -> None:
        self._planes = per_channel(
            lambda data: _Plane(data, recipe, lenient), files, recipe.channels
        )

    @property
    def conversions(self) -> int:
        done = 0
        for plane in self._planes:
            done |= plane.conversions
        return done

    def geometry(self, recipe: Recipe) -> Geometry:
        return self._planes[0].geometry(recipe)

    def working_bytes(self, recipe: Recipe) -> int:
        return sum(plane.working_bytes(recipe) for plane in self._planes)

    def fitted(self, recipe: Recipe) -> Array:
        # The files may differ in size, so each goes by a geometry of its own.
        arrays = per_channel(lambda plane: plane.fitted(recipe), self._planes, recipe.channels)
        if len({array.shape for array in arrays}) > 1:
            raise BadImage("its channels differ in size")
        return np.dstack(arrays)


def per_channel(action: Callable[[T], R], items: Sequence[T], channels: Sequence[str]) -> list[R]:
    """`action` for each channel's item; a fault says which channel it is in."""
    results = []
    for item, channel in zip(items, channels, strict=True):
        try:
            results.append(action(item))
        except BadImage as error:
            raise BadImage(f"{channel}: {error}") from None
    return results
