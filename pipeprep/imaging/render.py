"""One sample's files, through a chain of recipes, to its payload."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from pipeprep.imaging import codecs, pixels
from pipeprep.imaging.color import to_srgb
from pipeprep.imaging.decoders.jpeg import Jpeg
from pipeprep.imaging.decoders.jpeg_header import without_metadata
from pipeprep.imaging.orientation import swaps_axes, upright
from pipeprep.imaging.pixels import Pixels, as_array
from pipeprep.imaging.registry import open_picture
from pipeprep.imaging.resample import resample
from pipeprep.imaging.transform import Transform
from pipeprep.model import conversions
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage
from pipeprep.model.geometry import FULL, Framing, as_decoded, frame
from pipeprep.model.recipe import Recipe, Shape, Steps

T = TypeVar("T")
R = TypeVar("R")


class Rendered(NamedTuple):
    payloads: list[bytes]  # one, or one a plane when they are to be files
    shape: Shape
    conversions: int


class _Source:
    """One file, decoded once for each scale that the run's sizes need."""

    def __init__(self, data: bytes, recipe: Recipe, lenient: bool) -> None:
        self.recipe = recipe
        self.picture = open_picture(
            data,
            use_profile=not (recipe.no_icc or recipe.channels),
            keep_depth=recipe.dtype != "uint8",
            lenient=lenient,
        )
        self.orientation = 1 if recipe.no_exif else self.picture.orientation
        self.turned = swaps_axes(self.orientation)
        self._conversions = conversions.ORIENTED if self.orientation != 1 else 0
        self._scales: dict[int, Pixels] = {}

    @property
    def conversions(self) -> int:
        return self._conversions | self.picture.conversions

    def framing(self, recipe: Recipe) -> Framing:
        width, height = self.picture.width, self.picture.height
        if self.turned:
            width, height = height, width
        return frame(width, height, recipe.size, recipe.fit)

    def working_bytes(self, recipe: Recipe) -> int:
        return self.picture.working_bytes(self._as_decoded(self.framing(recipe))[0])

    def _as_decoded(self, framing: Framing) -> tuple[int, Framing]:
        if self.recipe.exact:
            return FULL, framing
        return as_decoded(framing, self.turned, self.picture.can_shrink)

    def copied(self, recipe: Recipe, framing: Framing) -> bytes | None:
        """The source's own JPEG data, if that already is what the recipe asks for."""
        picture = self.picture
        if not (
            isinstance(picture, Jpeg)
            and recipe.encoding == "jpeg"
            and (framing.width, framing.height) == (picture.width, picture.height)
            and (recipe.fit != "pad" or recipe.size == (picture.height, picture.width))
            and picture.orientation == 1
            and not (recipe.transform or recipe.channels or picture.conversions)
        ):
            return None
        if not self._scales:
            picture.prove_decodable()
        return without_metadata(picture.data, picture.header) if picture.fits(recipe) else None

    def fitted(self, recipe: Recipe, framing: Framing) -> Array:
        eighths, framing = self._as_decoded(framing)
        if eighths not in self._scales:
            self._scales[eighths] = self._decoded(eighths)
        small = resample(self._scales[eighths], framing, recipe.filter, recipe.exact)
        if not recipe.exact:
            small = as_array(self._as_viewed(small))
        if small.dtype != recipe.dtype:
            widened = conversions.WIDENED if recipe.dtype == "uint16" else 0
            self._conversions |= conversions.NARROWED if recipe.dtype == "uint8" else widened
            small = pixels.to_dtype(small, recipe.dtype)
        small = small if recipe.channels else pixels.to_depth(small, recipe.depth)
        return _padded(small, recipe.size) if recipe.fit == "pad" and recipe.size else small

    def _decoded(self, eighths: int) -> Pixels:
        recipe = self.recipe
        # A profile needs the colours, so grey has to wait for it.
        gray = recipe.mode == "gray" and not self.picture.profile
        decoded = self.picture.decode(eighths, gray and not recipe.exact)
        if recipe.channels:
            decoded = pixels.to_plane(decoded)
        elif recipe.mode != "rgba" and pixels.has_alpha(decoded):
            self._conversions |= 0 if pixels.is_opaque(decoded) else conversions.FLATTENED
            decoded = pixels.on_white(decoded)
        if recipe.exact:
            return self._as_viewed(decoded)
        return pixels.to_gray(decoded) if gray else decoded

    def _as_viewed(self, image: Pixels) -> Pixels:
        """Upright and in sRGB. Far cheaper after the resize, where all but --exact have it done."""
        if self.orientation != 1:
            image = upright(as_array(image), self.orientation)
        if self.picture.profile:
            image = to_srgb(image, self.picture.profile)
        return pixels.to_gray(image) if self.recipe.mode == "gray" else image


class Sample:
    """The files of one row. `recipe` is the first step of any chain that will be rendered."""

    def __init__(self, files: Sequence[bytes], recipe: Recipe, lenient: bool = False) -> None:
        if recipe.channels:
            self._sources = per_channel(
                lambda data: _Source(data, recipe, lenient), files, recipe.channels
            )
        else:
            self._sources = [_Source(files[0], recipe, lenient)]

    def working_bytes(self, recipe: Recipe) -> int:
        return sum(source.working_bytes(recipe) for source in self._sources)

    def shape(self, recipe: Recipe) -> Shape:
        framing = self._sources[0].framing(recipe)
        padded = recipe.size if recipe.fit == "pad" else None
        return (*(padded or (framing.height, framing.width)), recipe.depth)

    def render(self, steps: Steps, transform: Transform | None, as_files: bool = False) -> Rendered:
        rendered = self._step(steps[0], transform, as_files or len(steps) > 1)
        if len(steps) == 1:
            return rendered
        rest = Sample(rendered.payloads, steps[1]).render(steps[1:], transform, as_files)
        done = (rendered.conversions | rest.conversions) & ~conversions.COPIED
        return rest._replace(conversions=done)

    def _step(self, recipe: Recipe, transform: Transform | None, as_files: bool) -> Rendered:
        if recipe.channels:
            image, done = self._stacked(recipe)
        else:
            source = self._sources[0]
            framing = source.framing(recipe)
            if payload := source.copied(recipe, framing):
                return Rendered([payload], self.shape(recipe), conversions.COPIED)
            image, done = source.fitted(recipe, framing), source.conversions
        if recipe.transform and transform:
            image = transform(image)
        parts = np.dsplit(image, recipe.depth) if as_files and recipe.channels else [image]
        payloads = [codecs.encode(part, recipe.encoding, recipe.quality) for part in parts]
        return Rendered(payloads, (image.shape[0], image.shape[1], image.shape[2]), done)

    def _stacked(self, recipe: Recipe) -> tuple[Array, int]:
        sources = self._sources
        planes = per_channel(
            lambda one: one.fitted(recipe, one.framing(recipe)), sources, recipe.channels
        )
        if len({plane.shape for plane in planes}) > 1:
            raise BadImage("its channels differ in size")
        done = 0
        for source in sources:
            done |= source.conversions
        return np.dstack(planes), done


def per_channel(action: Callable[[T], R], items: Sequence[T], channels: Sequence[str]) -> list[R]:
    """`action` for each channel's item; a fault says which channel it is in."""
    results = []
    for item, channel in zip(items, channels, strict=True):
        try:
            results.append(action(item))
        except BadImage as error:
            raise BadImage(f"{channel}: {error}") from None
    return results


def _padded(image: Array, size: tuple[int, int]) -> Array:
    height, width, depth = image.shape
    top, left = round((size[0] - height) * 0.5), round((size[1] - width) * 0.5)
    canvas = np.zeros((*size, depth), image.dtype)
    canvas[top : top + height, left : left + width] = image
    return canvas
