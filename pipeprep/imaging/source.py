"""One image file, brought to the geometry, colours and type that a recipe asks for."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from pipeprep.imaging import bit_depth, pixels
from pipeprep.imaging.color import to_srgb
from pipeprep.imaging.decoders.picture import Picture
from pipeprep.imaging.functions.user_decoder import UserDecoder
from pipeprep.imaging.orientation import inverse, upright
from pipeprep.imaging.parts.content import content_of, is_backdrop
from pipeprep.imaging.parts.slide import Window, open_slide
from pipeprep.imaging.pixels import Pixels, as_array, depth_of
from pipeprep.imaging.registry import open_picture
from pipeprep.imaging.resample import by_plane, resample, resample_floats
from pipeprep.imaging.wanted import Wanted, wanted_by
from pipeprep.model import conversions, limits
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage
from pipeprep.model.geometry import FULL, Box, Geometry, Size, as_decoded, geometry_for
from pipeprep.model.recipe import Recipe
from pipeprep.model.regions import Cutout, Region, all_of, as_stored, fitting, scaled, size_of
from pipeprep.model.wording import counted

CHANGED = "the file changed during the run"
_SIDE_TO_FIND_CONTENT = 200
CHANGE_OF_DEPTH = {
    ("uint16", "uint8"): conversions.NARROWED,
    ("uint8", "uint16"): conversions.WIDENED,
}


class _Plan(NamedTuple):
    geometry: Geometry
    eighths: int  # the scale to decode at
    box: Box  # with `size`, the geometry as it applies to what is decoded
    size: Size
    region: Region | None = None  # what to cut from the decoded pixels first


class SourceImage:
    """One file, decoded once for each scale that the run's sizes need.

    The recipes given to its methods differ from its own only in size and encoding.
    """

    uses_profile = True

    def __init__(
        self,
        data: bytes | Window,
        recipe: Recipe,
        lenient: bool,
        decoder: UserDecoder | None = None,
    ) -> None:
        self._recipe, self._wanted = recipe, wanted_by(recipe)
        # Bands are measurements: each is resized alone, and none is transparency.
        self._has_bands = bool(recipe.planes and not recipe.channels)
        is_view = self._wanted is Wanted.VIEW
        keep_depth = recipe.dtype != "uint8" or not is_view
        self._open = partial(
            open_picture,
            use_profile=self.uses_profile and is_view and not recipe.no_icc,
            keep_depth=keep_depth,
            lenient=lenient,
            wanted=self._wanted,
        )
        if isinstance(data, bytes) and recipe.takes_parts and (slide := open_slide(data, recipe)):
            data = Window(slide, all_of(slide.size))
        self._window, self._conversions = None, 0
        picture: Picture
        if isinstance(data, Window):
            self._window, self._conversions = data, conversions.BY_TIFFFILE
            picture = self._open(data.slide.header)
            self._size, scales = size_of(data.region), data.slide.scales
        else:
            if decoder:
                from pipeprep.imaging.decoders.user import UserPicture

                picture = UserPicture(data, decoder, keep_depth, self._wanted)
            else:
                picture = self._open(data)
            self._size = picture.height, picture.width
            scales = (1, 2, 4, FULL) if picture.can_shrink else (FULL,)
        self._picture = picture
        self._scales = scales if is_view and not recipe.exact else (FULL,)
        self._orientation = 1 if recipe.no_exif else picture.orientation
        self._conversions |= conversions.ORIENTED if self._orientation != 1 else 0
        self._by_scale: dict[int, Pixels] = {}
        self._plans: dict[Size | None, _Plan] = {}

    def is_deep(self) -> bool:
        """Whether the file has more than 8 bits a value."""
        return self._picture.deep

    def band_count(self) -> int:
        return self._picture.values().depth

    def geometry(self, recipe: Recipe, cutout: Cutout | None = None) -> Geometry:
        """With a `cutout`, it starts from that region."""
        return self._plan(recipe, cutout).geometry

    def working_bytes(self, recipe: Recipe) -> int:
        picture = self._picture
        own = picture.working_bytes(self._plan(recipe, None).eighths)
        # Until a window is decoded, its picture is a small stand-in.
        return own * math.prod(self._size) // (picture.height * picture.width)

    def content(self, recipe: Recipe) -> Region | None:
        """As `content_of`."""
        eighths = self._scale_for_content(recipe)
        found = content_of(self._array_at(eighths))
        if not found or self._recipe.exact:
            return found
        left, top, right, bottom = (edge * FULL // eighths for edge in found)
        region = left, top, min(right, self._size[1]), min(bottom, self._size[0])
        return as_stored(region, self._size, inverse(self._orientation))

    def is_blank(self, recipe: Recipe, cutout: Cutout) -> bool:
        values = as_array(self._pixels_for(self._plan(recipe, cutout)))
        return is_backdrop(pixels.to_dtype(values, "uint8") if recipe.dtype == "uint8" else values)

    def copied(self, recipe: Recipe, geometry: Geometry) -> bytes | None:
        """The file's own coded pixels, if they already are what the recipe asks for."""
        if recipe.transform or self._wanted is not Wanted.VIEW or not geometry.changes_nothing:
            return None
        return self._picture.as_payload(recipe)

    def copied_pixels(self) -> Array:
        """Those of a copy, at an eighth of the size where that loses nothing of a signature."""
        picture = self._picture
        if min(picture.height, picture.width) < 128 or picture.height % 8 or picture.width % 8:
            return as_array(picture.decode(FULL, gray=False))
        if picture.glimpse is None:
            picture.prove_decodable()
        return np.atleast_3d(np.asarray(picture.glimpse))

    def made(self, recipe: Recipe, cutout: Cutout | None = None) -> tuple[Array, int]:
        """The fitted image, and the conversions that it took."""
        geometry, _, box, size, _ = plan = self._plan(recipe, cutout)
        decoded = self._pixels_for(plan)
        scale = partial(resample, box=box, size=size, filter_name=recipe.filter, exact=recipe.exact)
        if recipe.keeps_numbers:
            small = resample_floats(as_array(decoded), box, size, recipe.filter)
        else:
            small = by_plane(scale, as_array(decoded)) if self._has_bands else scale(decoded)
        if not recipe.exact:
            small = as_array(self._as_viewed(small))
        if small.dtype != recipe.dtype:
            self._conversions |= CHANGE_OF_DEPTH.get((small.dtype.name, recipe.dtype), 0)
            small = pixels.to_dtype(small, recipe.dtype)
        small = pixels.to_depth(small, self._depth())
        return pixels.padded(small, geometry), self._conversions | self._picture.conversions

    def _plan(self, recipe: Recipe, cutout: Cutout | None) -> _Plan:
        if cutout:
            return self._plan_cutout(recipe, cutout, self._plan(recipe, None).geometry.source_size)
        if recipe.size not in self._plans:
            self._plans[recipe.size] = self._plan_whole(recipe)
        return self._plans[recipe.size]

    def _plan_whole(self, recipe: Recipe) -> _Plan:
        size = None if recipe.takes_parts else recipe.size
        geometry = geometry_for(self._size, self._orientation, size, recipe.fit)
        if self._recipe.exact:  # The image is turned upright before it is resized.
            return _Plan(geometry, FULL, geometry.box, geometry.scaled_size)
        return _Plan(geometry, *as_decoded(geometry, len(self._scales) > 1))

    def _plan_cutout(self, recipe: Recipe, cutout: Cutout, upright_size: Size) -> _Plan:
        """The region is cut out, and then stands for the image."""
        orientation = 1 if recipe.exact else self._orientation
        region = as_stored(cutout.region, upright_size, orientation)
        geometry = fitting(size_of(region), orientation, recipe)
        if max(geometry.canvas_size) > limits.OUTPUT_SIDE:
            raise BadImage("it is too large to store as it is; give --size")
        eighths = self._scale_to_fit(cutout.least, recipe)
        if not recipe.divides_files:  # The file has been decoded already, to find its content.
            eighths = max(eighths, self._scale_for_content(recipe))
        (_, box, size), scale = as_decoded(geometry, False), eighths / FULL
        x, y = region[0] * scale % 1, region[1] * scale % 1
        box = box[0] * scale + x, box[1] * scale + y, box[2] * scale + x, box[3] * scale + y
        return _Plan(geometry, eighths, box, size, scaled(region, eighths))

    def _scale_for_content(self, recipe: Recipe) -> int:
        """One that will serve the row too, unless the picture is much smaller than its file."""
        side = min(self._size)
        enough_to_see = self._scale_for(_SIDE_TO_FIND_CONTENT * FULL / side)
        return max(enough_to_see, self._scale_to_fit((side, side), recipe))

    def _scale_to_fit(self, size: Size, recipe: Recipe) -> int:
        return self._scale_for(as_decoded(fitting(size, 1, recipe), True)[0])

    def _scale_for(self, least: float) -> int:
        return next((eighths for eighths in self._scales if eighths >= least), FULL)

    def _pixels_for(self, plan: _Plan) -> Pixels:
        if not plan.region:
            return self._at(plan.eighths)
        left, top, right, bottom = plan.region
        kept = self._array_at(plan.eighths)[top:bottom, left:right]
        if kept.shape[:2] != size_of(plan.region):
            raise BadImage(CHANGED)
        return kept

    def _at(self, eighths: int) -> Pixels:
        if eighths not in self._by_scale:
            self._by_scale[eighths] = self._decoded(eighths)
        return self._by_scale[eighths]

    def _array_at(self, eighths: int) -> Array:
        self._by_scale[eighths] = array = as_array(self._at(eighths))
        return array

    def _decoded(self, eighths: int) -> Pixels:
        if window := self._window:
            self._picture = self._open(window.slide.window(window.region, eighths))
        picture, exact = self._picture, self._recipe.exact
        if self._has_bands or self._recipe.keeps_numbers:
            return self._as_viewed(self._from_values()) if exact else self._from_values()
        # A profile needs the colours, so grey has to wait for it.
        gray = self._recipe.mode == "gray" and not picture.profile
        if self._wanted is Wanted.VIEW:
            decoded = picture.decode(eighths, gray and not exact)
        else:
            decoded = self._from_values()
        self._refuse_faint(picture.faint_peak)
        decoded = self._reduced(decoded)
        if exact:
            return self._as_viewed(decoded)
        return pixels.to_gray(decoded) if gray else decoded

    def _from_values(self) -> Array:
        """The chosen bands, through the windows."""
        recipe, values = self._recipe, self._picture.values()
        if recipe.all_bands and values.depth != len(recipe.bands):
            raise BadImage(
                f"it has {counted(values.depth, 'band')}, and --bands all stands for "
                f"{len(recipe.bands)} here"
            )
        if recipe.bands:
            values = values.bands(recipe.bands)
        if recipe.keeps_numbers:
            return values.as_floats(recipe.dtype, self._depth())
        if recipe.window:
            self._conversions |= conversions.WINDOWED
            return values.windowed(recipe.window, "uint8" if recipe.dtype == "uint8" else "uint16")
        if self._picture.conversions & conversions.DICOM:
            raise BadImage("--bands on a DICOM file needs a --window too")
        shades, kept = values.unwindowed(), values.numbers
        # As one channel, so that none is taken for transparency.
        plane = shades.reshape(len(shades), -1, 1)
        narrows = recipe.dtype == "uint8" and kept.dtype == np.uint16
        if narrows and values.white in (None, 65535):
            self._refuse_faint(bit_depth.faint_peak(plane))
        return shades

    def _refuse_faint(self, peak: int) -> None:
        if peak and not (self._window and self._window.slide.has_bright_values):
            raise bit_depth.crushed(peak)

    def _depth(self) -> int:
        return self._recipe.depth

    def _reduced(self, decoded: Pixels) -> Pixels:
        """Without the transparency that the output has no channel for."""
        if self._recipe.mode == "rgba" or not pixels.has_alpha(decoded):
            return decoded
        if not pixels.is_opaque(decoded):
            if self._picture.doubts_alpha(decoded):
                band, others = ("fourth", "1,2,3") if depth_of(decoded) == 4 else ("second", "1")
                raise BadImage(
                    f"its {band} band may be data, such as infrared; give --bands all or "
                    f"--bands {others}, or --mode rgba if it is transparency"
                )
            self._conversions |= conversions.FLATTENED
        return pixels.on_white(decoded)

    def _as_viewed(self, image: Pixels) -> Pixels:
        """Upright and in sRGB. Far cheaper after the resize, where all but --exact have it done."""
        if self._orientation != 1:
            image = upright(as_array(image), self._orientation)
        if self._picture.profile:
            image = to_srgb(image, self._picture.profile)
        return pixels.to_gray(image) if self._recipe.mode == "gray" else image
