"""What `augment=` may do to a sample. `draws` decides what it does to each."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from math import inf
from numbers import Integral, Real
from typing import Any, Self

from pipeprep.model.errors import UsageError
from pipeprep.model.wording import listed
from pipeprep.reader.batches.arguments import check_flag, is_flag

_NAMES = ("hflip", "vflip", "rot90", "crop")
_BORDERS = ("reflect", "constant")
# The largest amount of each kind, and what it is counted in.
_LIMITS = {
    "rotate": (360, "degrees"),
    "shift": (1, "a fraction of the side"),
    "zoom": (0.9, "a fraction"),
    "shear": (60, "degrees"),
    "brightness": (1, "a fraction"),
    "contrast": (1, "a fraction"),
    "saturation": (1, "a fraction"),
    "hue": (0.5, "a fraction of a turn"),
    "blur": (1, "a fraction of the side"),
    "p": (1, "a chance"),
}


@dataclass(frozen=True)
class AugmentOptions:
    """The arguments of `Augment`, which describes them."""

    hflip: bool = False
    vflip: bool = False
    rot90: bool = False
    crop: bool = False
    scale: tuple[float, float] = (0.35, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    _: KW_ONLY
    rotate: float = 0
    shift: float = 0
    zoom: float = 0
    shear: float = 0
    border: str = "reflect"
    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    hue: float = 0
    blur: float = 0
    cutout: tuple[int, float] | None = None
    p: float = 1

    def __post_init__(self) -> None:
        for name in _NAMES:
            check_flag(name, getattr(self, name))
        if not (_is_range(self.scale) and _is_range(self.ratio) and self.scale[1] <= 1):
            raise UsageError("scale and ratio are (least, most), above 0, with scale at most 1")
        for name, (most, unit) in _LIMITS.items():
            if not _is_amount(value := getattr(self, name), most):
                raise UsageError(f"{name} is one number from 0 to {most} ({unit}), not {value!r}")
        if self.border not in _BORDERS:
            raise UsageError(f"border is one of {listed(_BORDERS)}, not {self.border!r}")
        if self.cutout is not None and not _is_holes(self.cutout):
            raise UsageError(
                f"cutout is (holes, fraction of the side), such as (4, 0.125), not {self.cutout!r}"
            )

    @classmethod
    def of(cls, given: "Augmentation") -> "AugmentOptions":
        """From anything that `augment=` takes."""
        if isinstance(given, AugmentOptions):
            return given
        if given is None or is_flag(given):
            return cls(hflip=bool(given), crop=bool(given))
        advice = (
            "For other kinds, import Augment from pipeprep.reader.augment and give, for example, "
            "Augment(hflip=True, rotate=15). A function of your own goes in each=."
        )
        if isinstance(given, Mapping) or not isinstance(given, Iterable):
            raise UsageError(
                f"augment takes True, an Augment or any of {listed(_NAMES)}, not {given!r}",
                advice=advice,
            )
        names = given.replace(",", " ").split() if isinstance(given, str) else list(given)
        if unknown := [str(name) for name in names if name not in _NAMES]:
            raise UsageError(
                f"augment takes {listed(_NAMES)}, not {listed(unknown)}", advice=advice
            )
        chosen: dict[str, Any] = dict.fromkeys(names, True)
        return cls(**chosen)

    def suited_to(self, shape: tuple[int, int, int], planes: str, has_items: bool) -> Self:
        """For images of this shape, whose channels are these `planes` if they are no colours."""
        height, width, depth = shape
        if self.rot90 and height != width:
            raise UsageError(f"rot90 needs square images, and these are {height}x{width}")
        if (self.saturation or self.hue) and (planes or depth < 3):
            raise UsageError(
                "saturation and hue mix red, green and blue, and each image "
                + (f"has separate planes ({planes})" if planes else "is grey"),
                advice="Leave those two out; brightness and contrast work on any channels.",
            )
        # A reflection would show objects that have no item.
        return replace(self, border="constant") if has_items else self

    @property
    def turns(self) -> bool:
        return bool(self.hflip or self.vflip or self.rot90)

    @property
    def warps(self) -> bool:
        return bool(self.rotate or self.shift or self.zoom or self.shear)

    @property
    def recolors(self) -> bool:
        return bool(self.brightness or self.contrast or self.saturation or self.hue)

    @property
    def jitters(self) -> bool:
        """Whether it changes values, and not only where they lie."""
        return bool(self.recolors or self.blur or self.cutout)


Augmentation = AugmentOptions | Iterable[str] | str | bool | None


def _is_range(pair: Any) -> bool:
    try:
        least, most = pair
        return bool(0 < least <= most < inf)
    except (TypeError, ValueError):
        return False


def _is_amount(value: Any, most: float) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) <= most


def _is_holes(pair: Any) -> bool:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        return False
    return isinstance(pair[0], Integral) and _is_amount(pair[0], inf) and _is_amount(pair[1], 1)
