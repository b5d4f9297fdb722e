"""Random augmentation: what may be done, and the seeded draw for each sample."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import inf, log
from typing import Any, NamedTuple

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.errors import UsageError
from pipeprep.model.wording import listed
from pipeprep.reader.arguments import check_flag, is_flag

_NAMES = ("hflip", "vflip", "rot90", "crop")


class Draw(NamedTuple):
    """For each sample: crop to its box, then swap the axes, then flip them."""

    boxes: Array | None  # (B, 4): left, top, width and height, as fractions
    swap: Array
    flip_rows: Array
    flip_columns: Array


@dataclass(frozen=True)
class Augment:
    hflip: bool = False
    vflip: bool = False
    rot90: bool = False  # by 0 to 3 quarter turns
    crop: bool = False  # a random part, resized to the full size
    scale: tuple[float, float] = (0.35, 1.0)  # the part's share of the area
    ratio: tuple[float, float] = (3 / 4, 4 / 3)  # its aspect, against the image's

    def __post_init__(self) -> None:
        for name in _NAMES:
            check_flag(name, getattr(self, name))
        if not (_is_range(self.scale) and _is_range(self.ratio) and self.scale[1] <= 1):
            raise UsageError("scale and ratio are (least, most), above 0, with scale at most 1")

    @classmethod
    def of(cls, given: "Augmentation") -> "Augment | None":
        if isinstance(given, Augment):
            return given
        if given is None or is_flag(given):
            return cls(hflip=True, crop=True) if given else None
        if isinstance(given, Mapping) or not isinstance(given, Iterable):
            raise UsageError(
                f"augment takes True, an Augment or any of {listed(_NAMES)}, not {given!r}",
                advice="A function of your own goes in transform=.",
            )
        names = given.replace(",", " ").split() if isinstance(given, str) else list(given)
        if unknown := [str(name) for name in names if name not in _NAMES]:
            raise UsageError(f"augment takes {listed(_NAMES)}, not {listed(unknown)}")
        chosen: dict[str, Any] = dict.fromkeys(names, True)
        return cls(**chosen) if chosen else None

    def draw(self, count: int, random: np.random.RandomState) -> Draw:
        turns = random.randint(4, size=count) * self.rot90
        hflips, vflips = (random.random_sample((2, count)) < 0.5) & [[self.hflip], [self.vflip]]
        boxes = None
        if self.crop:
            area = random.uniform(*self.scale, count)
            # Limiting the aspect to what fits keeps the drawn area.
            aspect = np.exp(random.uniform(log(self.ratio[0]), log(self.ratio[1]), count)).clip(
                area, 1 / area
            )
            sides = np.sqrt([area * aspect, area / aspect]).clip(max=1)
            boxes = np.vstack([random.random_sample((2, count)) * (1 - sides), sides]).T
        return Draw(boxes, turns % 2 == 1, np.isin(turns, (1, 2)) ^ vflips, (turns >= 2) ^ hflips)


Augmentation = Augment | Iterable[str] | str | bool | None


def _is_range(pair: Any) -> bool:
    try:
        least, most = pair
        return bool(0 < least <= most < inf)
    except (TypeError, ValueError):
        return False


def augmented(images: Array, draw: Draw) -> Array:
    """Apply a draw to a (B, H, W, C) batch in place, on the processor."""
    from PIL import Image

    height, width = images.shape[1:3]
    for index, image in enumerate(images):
        if draw.boxes is not None:
            left, top, across, down = draw.boxes[index] * (width, height, width, height)
            box = left, top, min(left + across, width), min(top + down, height)
            for plane in np.moveaxis(image, -1, 0):
                source = Image.fromarray(
                    plane if plane.dtype.kind == "u" else plane.astype(np.float32)
                )
                plane[:] = source.resize((width, height), Image.Resampling.BILINEAR, box)
        view = image.swapaxes(0, 1) if draw.swap[index] else image
        image[:] = view[
            :: -1 if draw.flip_rows[index] else 1, :: -1 if draw.flip_columns[index] else 1
        ]
    return images
