"""The recipe: everything that decides a row's bytes, besides its source."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

from pipeprep.model import limits
from pipeprep.model.errors import UsageError
from pipeprep.model.wording import dimensions

CHOICES = {
    "fit": ("crop", "pad", "stretch", "shorter", "longer"),
    "filter": ("bicubic", "bilinear", "lanczos", "nearest", "box"),
    "mode": ("rgb", "gray", "rgba"),
    "dtype": ("uint8", "uint16", "float16", "float32"),
    "encoding": ("raw", "jpeg", "png", "webp"),
}
CONTENT, BOXES = CROPS = ("content", "boxes")
FREE_ASPECT_FITS = ("shorter", "longer")
MINMAX, NO_WINDOW, ALL_BANDS = "minmax", "none", "all"
Shape = tuple[int, int, int]
MOST_STEPS = 16


@dataclass(frozen=True)
class Recipe:
    """One step from image files to a payload. A store made from a resized folder has two."""

    size: tuple[int, int] | None = None  # height, width
    fit: str = "crop"
    filter: str = "bicubic"
    exact: bool = False
    mode: str = "rgb"
    channels: tuple[str, ...] = ()
    dtype: str = "uint8"
    encoding: str = "raw"
    quality: int = 95
    no_exif: bool = False
    no_icc: bool = False
    transform: str | None = None
    transform_hash: str | None = None  # this and `decode_hash` each hold a `Fingerprint`
    from_rows: bool = False  # the step starts from a store's rows, and not from files
    window: tuple[str, ...] = ()  # each as `parse_window` gives it
    bands: tuple[int, ...] = ()  # counted from 1
    all_bands: bool = False  # --bands all: a file with more bands than `bands` lists is a fault
    decode: str | None = None
    decode_hash: str | None = None
    crop: str | None = None
    margin: float = 0
    tile: tuple[int, int] | None = None  # height, width
    overlap: int = 0

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise UsageError(f"--{name} must be one of {', '.join(choices)}, not {value!r}")
        if type(self.quality) is not int or not 1 <= self.quality <= 100:
            raise UsageError(f"--quality must be from 1 to 100, not {self.quality}")
        if len(set(self.channels)) != len(self.channels) or len(self.channels) > limits.CHANNELS:
            raise UsageError(f"--channels takes up to {limits.CHANNELS} different names")
        self._check_planes()
        self._check_parts()
        if self.size is not None:
            height, width = self.size
            self.check_shape((height, width, self.depth))
            if self.fit in FREE_ASPECT_FITS and height != width:
                raise UsageError(f"--fit {self.fit} takes one number as --size, not HxW")

    def _check_planes(self) -> None:
        if self.window != tuple(map(parse_window, self.window)):
            raise UsageError(f"--window takes CENTER:WIDTH or {MINMAX}")
        if self.keeps_numbers and (self.window[1:] or not self.dtype.startswith("float")):
            raise UsageError(
                "--window none needs --dtype float32 or float16, and no other --window"
            )
        if not all(type(band) is int and band > 0 for band in self.bands):
            raise UsageError("--bands are counted from 1")
        if self.bands and self.channels:
            raise UsageError("--bands reads one file and --channels several; give one of them")
        if (count := max(len(self.bands), len(self.window))) > limits.CHANNELS:
            raise UsageError(
                f"--bands and --window give up to {limits.CHANNELS} channels, not {count:,}",
                advice="Choose fewer, as in --bands 4,3,2.",
            )
        if len(self.window) not in (0, 1, self.depth):
            raise UsageError(
                f"give one --window, or one for each of the {self.depth} channels, "
                f"not {len(self.window)}"
            )

    def _check_parts(self) -> None:
        if self.crop not in (None, *CROPS):
            raise UsageError(f"--crop must be one of {', '.join(CROPS)}, not {self.crop!r}")
        if self.margin and self.crop != BOXES:
            raise UsageError("--margin needs --crop boxes")
        if self.overlap and not self.tile:
            raise UsageError("--overlap needs --tile")
        if not self.tile:
            return
        if self.crop == BOXES:
            raise UsageError("--tile cannot go with --crop boxes")
        self.check_shape((*self.tile, self.depth), "--tile")
        if not 0 <= self.overlap < min(self.tile):
            raise UsageError(f"--overlap must be less than --tile, not {self.overlap}")
        (height, width), (tile_height, tile_width) = self.size or self.tile, self.tile
        if height * tile_width != width * tile_height and not self.from_rows:
            raise UsageError("--size must have the proportions of --tile")

    @property
    def takes_parts(self) -> bool:
        """Whether rows are regions of their files."""
        return bool(self.crop or self.tile)

    @property
    def divides_files(self) -> bool:
        """Whether a file may give several rows."""
        return bool(self.tile or self.crop == BOXES)

    @property
    def skips_blanks(self) -> bool:
        return bool(self.tile and self.crop)

    @property
    def keeps_numbers(self) -> bool:
        return NO_WINDOW in self.window

    def parts_in_words(self) -> str:
        tile = self.tile and dimensions(self.tile)
        options = {"tile": tile, "overlap": self.overlap, "crop": self.crop, "margin": self.margin}
        return " ".join(f"{name} {value}" for name, value in options.items() if value)

    @property
    def planes(self) -> int:
        """How many channels there are, if they are measurements and not colours; otherwise 0."""
        windows = len(self.window) if len(self.window) > 1 else 0
        return len(self.channels) or len(self.bands) or windows

    @property
    def depth(self) -> int:
        return self.planes or {"gray": 1, "rgb": 3, "rgba": 4}[self.mode]

    def row_bytes(self, shape: Shape) -> int:
        """Bytes in one decoded row of this shape."""
        value_bytes = {"uint8": 1, "float32": 4}.get(self.dtype, 2)
        return shape[0] * shape[1] * shape[2] * value_bytes

    def check_shape(self, shape: Shape, option: str = "--size") -> None:
        sides_fit = all(type(side) is int and 0 < side <= limits.OUTPUT_SIDE for side in shape)
        if not sides_fit or self.row_bytes(shape) > limits.ROW_BYTES:
            raise UsageError(
                f"{option} must be from 1 to {limits.OUTPUT_SIDE} a side and give at most "
                f"{limits.ROW_BYTES:,} bytes an image, not {shape[0]}x{shape[1]}"
            )

    def canonical(self) -> Self:
        """Reset the fields that have no effect, so that equal work means equal recipes."""
        recipe = replace(self, exact=self.exact or self.filter in ("nearest", "box"))
        if self.size is None:
            recipe = replace(recipe, fit=Recipe.fit, filter=Recipe.filter, exact=False)
        if self.encoding in ("raw", "png"):
            recipe = replace(recipe, quality=Recipe.quality)
        return replace(recipe, mode=Recipe.mode) if self.planes else recipe

    def repeated_on_rows(self) -> Self:
        """A step that would leave a store's rows as they are, for a job's options to alter."""
        return replace(self, transform=None, transform_hash=None, from_rows=True)

    def to_json(self) -> dict[str, Any]:
        """The members after `transform_hash` are left out at their defaults.

        Stores of format version 1 lack them, and must still compare equal to the same recipe.
        """
        names = list(vars(self))
        later = names[names.index("transform_hash") + 1 :]
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in vars(self).items()
            if name not in later or value != getattr(Recipe, name)
        }

    @classmethod
    def chain_from_json(cls, steps: list[dict[str, Any]]) -> tuple[Self, ...]:
        if not 0 < len(steps) <= MOST_STEPS:
            raise ValueError(f"{len(steps)} steps")
        as_fields: list[dict[str, Any]] = [
            {name: tuple(one) if isinstance(one, list) else one for name, one in step.items()}
            for step in steps
        ]
        return tuple(cls(**step) for step in as_fields)


def parse_window(text: str) -> str:
    """A --window in one spelling, so that equal ones compare equal. Raises if it is not one."""
    if (word := str.lower(text).strip()) in (MINMAX, NO_WINDOW):
        return word
    center, width = map(float, text.split(":"))
    if not (math.isfinite(center) and 0 < width < math.inf):
        raise ValueError(text)
    return f"{center:.12g}:{width:.12g}"


Steps = tuple[Recipe, ...]


def differences(old: Steps, new: Steps) -> str:
    """Say how two chains of recipes differ, in the words of the options."""
    if len(old) != len(new):
        return "only one went through `pipeprep resize`, or through another store, first"
    return "; ".join(
        f"the {name.removesuffix('_hash')} function's code or results differ"
        if name.endswith("_hash")
        else f"{name} {_shown(name, before)} against {_shown(name, after)}"
        for first, second in zip(old, new, strict=True)
        for (name, before), after in zip(vars(first).items(), vars(second).values(), strict=True)
        if before != after and (not name.endswith("_hash") or (before and after))
    )


def _shown(name: str, value: object) -> str:
    if isinstance(value, tuple) and value:
        return ("x" if name in ("size", "tile") else ",").join(map(str, value))
    if name == "size" and value is None:
        return "the source's"
    return "none" if value in (None, ()) else str(value)
