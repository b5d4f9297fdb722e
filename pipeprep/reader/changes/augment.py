"""`Augment`: the options of `augment=`, which can also be applied to one sample."""

from typing import Any

import numpy as np

from pipeprep.fields import kinds
from pipeprep.model.arrays import Array
from pipeprep.model.errors import UsageError
from pipeprep.model.recipe import CHOICES
from pipeprep.model.schema import Field
from pipeprep.model.wording import dimensions, listed
from pipeprep.reader.changes.cpu import frame_into, frame_rasters_into, jitter_each
from pipeprep.reader.changes.draws import draw_for, forward_matrices
from pipeprep.reader.changes.options import AugmentOptions
from pipeprep.reader.pixels.given import GivenPixels

_ONE_ROW, _DTYPES = np.arange(1), CHOICES["dtype"]


class Augment(AugmentOptions):
    """Random changes, drawn anew for each sample in each epoch.

        Loader(store, 64, augment=Augment(hflip=True, crop=True, rotate=30, brightness=0.2))

    It is also a function of one sample, for a Dataset of your own.
    An amount is drawn evenly from minus to plus the one given. Those from `rotate` to `blur` need
    OpenCV, which is pipeprep's `augment` extra.

    Arguments:
        hflip: Mirror half of the samples.
        vflip: Put half of the samples upside down.
        rot90: Turn by 0 to 3 quarter turns. The batch's images must be square.
        crop: Take a random part of the row, and resize it to the batch's size.
        scale: That part's least and greatest share of the row's area.
        ratio: Its least and greatest aspect, against that of the batch.
        rotate: Degrees.
        shift: A fraction of the height and of the width.
        zoom: 0.1 is from 90% to 110%.
        shear: Degrees, sideways.
        border: What lies beyond the row's edge: "reflect", or "constant" for zeros.
        brightness: 0.2 multiplies the values by 0.8 to 1.2.
        contrast: Such a factor on each value's distance from the mean.
        saturation: Such a factor on each pixel's distance from its own grey. For colours only.
        hue: A fraction of a turn. For colours only.
        blur: A Gaussian whose sigma is from 0 to this fraction of the shorter side.
        cutout: (holes, fraction): so many holes of zeros, each of this much of each side.
        p: The chance of each kind from `rotate` on.
    """

    def __call__(self, image: Array, rng: Any = None, **fields: Any) -> Any:
        """Change one sample. It returns a new image, or with fields a tuple that has them too.

            image, boxes = Augment(hflip=True, rotate=20)(image, rng, boxes=boxes)

        Arguments:
            image: An (H, W) or (H, W, C) array of uint8, uint16, float16 or float32.
            rng: A NumPy Generator or a seed. Without it, no two runs are alike.
            fields: What moves with it: boxes, or arrays of its height and width. None stays None.
        """
        is_array = isinstance(image, np.ndarray)
        if not (is_array and image.ndim in (2, 3) and image.size and image.dtype.name in _DTYPES):
            found = f"{image.dtype} {image.shape}" if is_array else type(image).__name__
            raise UsageError(
                f"Augment takes an (H, W) or (H, W, C) array of {listed(_DTYPES)}, not {found}"
            )
        pixels = np.atleast_3d(image)
        height, width, depth = pixels.shape
        if height <= 3 and depth > 4:
            raise UsageError(f"Augment needs the channels last, unlike those of {image.shape}")
        size, sizes = (height, width), np.array([[height, width]])
        with_items = {kind.name: kind for kind in kinds() if kind.has_items}
        given = {name: np.asarray(values) for name, values in fields.items() if values is not None}
        planes = f"{depth} channels" if depth > 4 else ""
        options = self.suited_to((*size, depth), planes, bool(with_items.keys() & given))
        key = np.random.default_rng(rng).integers(2**64, size=1, dtype=np.uint64)
        _, framing, jitter = draw_for(options, key, sizes, size, resizes=False)
        changed = np.empty((1, *pixels.shape), pixels.dtype)
        frame_into(changed, GivenPixels([pixels]), _ONE_ROW, framing, options)
        if jitter:
            jitter_each(changed, jitter, is_color=depth in (3, 4))
        for name, values in given.items():
            if kind := with_items.get(name):
                if values.size and values.ndim != 2:
                    raise UsageError(f"{name} has a line for each item, not {values.shape}")
                field = Field(name, name, values.dtype.name, "raw", values.shape[-1], None)
                matrix = forward_matrices(framing, sizes, size, 0)[0, 0]
                is_moved = framing and values.size
                fields[name] = kind.moved(field, values, matrix, size) if is_moved else values
            elif values.shape[:2] == size:
                # Its values are only moved, so as bytes they may be of any type.
                raster = np.ascontiguousarray(values).reshape(*size, -1).view(np.uint8)
                moved = np.empty((1, *raster.shape), np.uint8)
                frame_rasters_into(moved, GivenPixels([raster]), _ONE_ROW, framing, options, 0)
                fields[name] = moved.view(values.dtype).reshape(values.shape)
            else:
                raise UsageError(f"{name} is {values.shape}, and the image {dimensions(size)}")
        image = changed.reshape(image.shape)
        return (image, *fields.values()) if fields else image
