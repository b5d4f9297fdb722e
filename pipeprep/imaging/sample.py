"""One sample's files, through a chain of recipes, to its payload.

A `Sample` reads its files' headers when it is made, and decodes when it is first rendered. Each
step of a chain works out a `Geometry`, applies it, runs the user's transform and encodes; the next
step starts from those bytes, as it would from the files of a resized folder.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pipeprep.imaging import bit_depth, codecs, pixels
from pipeprep.imaging.functions.isolation import Isolated
from pipeprep.imaging.functions.transform import Function
from pipeprep.imaging.functions.user_decoder import UserDecoder
from pipeprep.imaging.parts.slide import Window
from pipeprep.imaging.registry import ARRAY_MARK, is_faster_isolated, needs_isolation
from pipeprep.imaging.resample import by_plane, resample, resample_floats
from pipeprep.imaging.source import CHANGE_OF_DEPTH, SourceImage
from pipeprep.imaging.tint import has_one_tint
from pipeprep.imaging.wanted import wanted_by
from pipeprep.model import conversions
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage
from pipeprep.model.geometry import Geometry, Size, geometry_for
from pipeprep.model.recipe import CONTENT, Recipe, Shape, Steps
from pipeprep.model.regions import Cutout, Region, all_of, bounds_of, cutouts_of, size_of, tiles_of

T = TypeVar("T")
R = TypeVar("R")
Files = Sequence[bytes | Window]


class Rendered(NamedTuple):
    payloads: list[bytes]  # one, or one a channel when they are to be files
    shape: Shape
    conversions: int
    geometries: tuple[Geometry, ...]  # one for each step
    pixels: Callable[[], Array]  # gives the (H, W, C) values, for a signature

    def after(self, earlier: "Rendered") -> "Rendered":
        return self._replace(
            conversions=(earlier.conversions | self.conversions) & ~conversions.COPIED,
            geometries=earlier.geometries + self.geometries,
        )


class Sample:
    """The files of one row. `recipe` is the first step of any chain that will be rendered.

    `one_of_many` says that the job is long enough to repay starting child processes for speed.
    """

    def __init__(
        self,
        files: Files,
        recipe: Recipe,
        lenient: bool = False,
        decoder: UserDecoder | None = None,
        one_of_many: bool = False,
    ) -> None:
        whole = [data for data in files if isinstance(data, bytes)]
        decoder = decoder if recipe.decode and not whole[0].startswith(ARRAY_MARK) else None
        if decoder:
            isolated = bool(decoder.pickled)
        else:
            isolated = any(needs_isolation(data, wanted_by(recipe)) for data in whole)
            isolated |= one_of_many and any(map(is_faster_isolated, whole[:1]))
        opener: Callable[..., Any] = _opened
        if isolated:  # Only the fitted image comes back from the child.
            opener = partial(Isolated, _opened, user_code=decoder.run if decoder else "")
        self._recipe = recipe
        self.source: SourceImage | _Channels = opener(files, recipe, lenient, decoder)

    def content(self, recipe: Recipe) -> Cutout:
        """What --crop content keeps. A box that comes as an image of its own is kept whole."""
        found = recipe.crop == CONTENT and self.source.content(recipe)
        region = found or all_of(self.source.geometry(recipe).source_size)
        return Cutout(region, size_of(region))

    def cutouts(self) -> Sequence[Cutout | None]:
        """One for each row that the recipe makes of these files alone."""
        recipe = self._recipe
        if not recipe.tile:
            return [self.content(recipe) if recipe.crop else None]
        tiles = cutouts_of(tiles_of(self.source.geometry(recipe).source_size, recipe))
        return [one for one in tiles if not (recipe.crop and self.source.is_blank(recipe, one))]

    def render(
        self,
        steps: Steps,
        transform: Function | None,
        as_files: bool = False,
        cutout: Cutout | None = None,
    ) -> Rendered:
        if steps[-1].from_rows:
            row = self.render(steps[:-1], transform, cutout=cutout)
            return continued(row.payloads[0], row.shape[:2], steps[-2:], transform).after(row)
        first = self._step(steps[0], transform, as_files or len(steps) > 1, cutout)
        if len(steps) == 1:
            return first
        return Sample(first.payloads, steps[1]).render(steps[1:], transform, as_files).after(first)

    def _step(
        self, recipe: Recipe, transform: Function | None, as_files: bool, cutout: Cutout | None
    ) -> Rendered:
        source = self.source
        geometry = source.geometry(recipe, cutout)
        shape = (*geometry.canvas_size, recipe.depth)
        if (
            not cutout
            and isinstance(source, SourceImage)
            and (payload := source.copied(recipe, geometry))
        ):
            return Rendered([payload], shape, conversions.COPIED, (geometry,), source.copied_pixels)
        image, done = source.made(recipe, cutout)
        if recipe.transform and transform:
            image = transform(image)
        files = np.dsplit(image, recipe.depth) if as_files and recipe.channels else [image]
        payloads = [codecs.encode(file, recipe.encoding, recipe.quality) for file in files]
        return Rendered(payloads, shape, done, (geometry,), lambda: image)


def continued(payload: bytes, size: Size, steps: Steps, transform: Function | None) -> Rendered:
    """A store's row, which the first of `steps` made, through the others."""
    geometries, done = [], 0
    for before, recipe in pairwise(steps):
        values = np.empty((*size, before.depth), before.dtype)
        codecs.decode_into(values, payload, before.encoding)
        image, geometry, bits = _refitted(values, before, recipe)
        if recipe.transform and transform:
            image = transform(image)
        payload, size = codecs.encode(image, recipe.encoding, recipe.quality), geometry.canvas_size
        geometries.append(geometry)
        done |= bits
    return Rendered([payload], (*size, steps[-1].depth), done, tuple(geometries), lambda: image)


class _Plane(SourceImage):
    """One file of --channels: intensities, which neither a profile nor transparency may alter."""

    uses_profile = False

    def _depth(self) -> int:
        return 1

    def _reduced(self, decoded: pixels.Pixels) -> pixels.Pixels:
        if pixels.depth_of(decoded) > 2:
            decoded = pixels.as_array(decoded)
            if not has_one_tint(decoded, self._picture.kind == "JPEG"):
                raise BadImage(
                    "it has several colours, and --channels keeps one value a pixel; leave out "
                    "--channels to pack each file in colour, or make it grey with --decode"
                )
        return pixels.to_plane(decoded)


class _Channels:
    """The files of --channels, acting as one `SourceImage`. Its geometry is that of the first."""

    def __init__(
        self, files: Files, recipe: Recipe, lenient: bool, decoder: UserDecoder | None
    ) -> None:
        def opened(number: int) -> _Plane:
            own = replace(recipe, window=(recipe.window[number],)) if recipe.window[1:] else recipe
            return _Plane(files[number], own, lenient, decoder)

        self._planes = per_channel(opened, range(len(files)), recipe.channels)
        if (
            recipe.takes_parts
            and len({one.geometry(recipe).source_size for one in self._planes}) > 1
        ):
            raise BadImage("its channels differ in size")

    def is_deep(self) -> bool:
        return all(plane.is_deep() for plane in self._planes)

    def band_count(self) -> int:
        return len(self._planes)

    def geometry(self, recipe: Recipe, cutout: Cutout | None = None) -> Geometry:
        return self._planes[0].geometry(recipe, cutout)

    def content(self, recipe: Recipe) -> Region | None:
        regions = [region for plane in self._planes if (region := plane.content(recipe))]
        return bounds_of(regions) if regions else None

    def is_blank(self, recipe: Recipe, cutout: Cutout) -> bool:
        return all(plane.is_blank(recipe, cutout) for plane in self._planes)

    def working_bytes(self, recipe: Recipe) -> int:
        return sum(plane.working_bytes(recipe) for plane in self._planes)

    def made(self, recipe: Recipe, cutout: Cutout | None = None) -> tuple[Array, int]:
        # The files may differ in size, so each goes by a geometry of its own.
        made = per_channel(lambda plane: plane.made(recipe, cutout), self._planes, recipe.channels)
        arrays, done = zip(*made, strict=True)
        if len({array.shape for array in arrays}) > 1:
            raise BadImage("its channels differ in size")
        return np.dstack(arrays), conversions.union(np.array(done))


def _opened(
    files: Files, recipe: Recipe, lenient: bool, decoder: UserDecoder | None
) -> SourceImage | _Channels:
    if recipe.channels:
        return _Channels(files, recipe, lenient, decoder)
    return SourceImage(files[0], recipe, lenient, decoder)


def per_channel(action: Callable[[T], R], items: Sequence[T], channels: Sequence[str]) -> list[R]:
    """`action` for each channel's item; a fault says which channel it is in."""
    results = []
    for item, channel in zip(items, channels, strict=True):
        try:
            results.append(action(item))
        except BadImage as error:
            raise BadImage(f"{channel}: {error}") from None
    return results


def _refitted(values: Array, before: Recipe, recipe: Recipe) -> tuple[Array, Geometry, int]:
    """The new row, its geometry, and the conversions that it took. `before` made the values."""
    geometry = geometry_for(values.shape[:2], 1, recipe.size, recipe.fit)
    done = CHANGE_OF_DEPTH.get((before.dtype, recipe.dtype), 0)
    if done == conversions.NARROWED and (peak := bit_depth.faint_peak(values)):
        raise bit_depth.crushed(peak)
    if before.mode == "rgba" and recipe.mode != "rgba":
        if not pixels.is_opaque(values):
            done |= conversions.FLATTENED
        values = pixels.as_array(pixels.on_white(values))
    if recipe.mode == "gray":
        values = pixels.as_array(pixels.to_gray(values))
    if not geometry.changes_nothing:
        values = _scaled(values, geometry, recipe)
    if before.dtype.startswith("float"):
        values = values.astype(recipe.dtype)
    values = pixels.to_depth(pixels.to_dtype(values, recipe.dtype), recipe.depth)
    return pixels.padded(values, geometry), geometry, done


def _scaled(values: Array, geometry: Geometry, recipe: Recipe) -> Array:
    box, size = geometry.box, geometry.scaled_size
    scale = partial(resample, box=box, size=size, filter_name=recipe.filter)
    if values.dtype.kind == "f":
        return resample_floats(values, box, size, recipe.filter)
    if recipe.mode == "rgba" or values.shape[2] in (1, 3):
        return scale(values, exact=recipe.exact)
    # These are measurements, so the last is not transparency.
    return by_plane(partial(scale, exact=recipe.exact), values)
