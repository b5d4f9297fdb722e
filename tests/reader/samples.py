"""Stores of known pixels, and what comes out of an adapter, as arrays."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from pipeprep.reader.torch import Loader
from tests.drawing import put
from tests.helpers import packed

# Every kind of store that augmentation must take.
KINDS = {
    "colour": {},
    "jpeg": {"encoding": "jpeg"},
    "grey": {"mode": "gray"},
    "rgba": {"mode": "rgba"},
    "uint16": {"dtype": "uint16"},
    "float16": {"dtype": "float16"},
    "float32": {"dtype": "float32"},
    "two planes": {"channels": "a,b"},
    "four planes": {"channels": "a,b,c,d"},
    "five planes": {"channels": "a,b,c,d,e"},
}
GEOMETRY = {"hflip": True, "vflip": True, "rot90": True, "crop": True}
WARPS = {"rotate": 30, "shift": 0.1, "zoom": 0.2, "shear": 10}
VALUES = {"brightness": 0.2, "contrast": 0.2, "blur": 0.02, "cutout": (2, 0.2)}
COLOURS = {"saturation": 0.3, "hue": 0.1}


def smooth(height, width, seed=0):
    """Blobs of colour, about ten pixels wide."""
    shape = height // 10 + 2, width // 10 + 2, 3
    coarse = np.random.default_rng(seed).integers(40, 200, shape, np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((width, height), Image.BICUBIC))


def store_of(images, suffix="h5", **options):
    """Row k is images[k], with the id k."""
    folder = Path(tempfile.mkdtemp(dir="."))
    planes = options["channels"].split(",") if "channels" in options else []
    for number, image in enumerate(images):
        for k, name in enumerate(planes):
            put(folder / "in" / f"{number:03}_{name}.png", Image.fromarray(image[..., k % 3] - k))
        if not planes:
            put(folder / "in" / f"{number:03}.png", Image.fromarray(image))
    store = packed(folder / "in", folder / f"s.{suffix}", **options)
    return store.subset(np.argsort(store.ids))


def everything(store):
    """The arguments of an Augment with all that this store can take."""
    has_colour = store.image_shape[2] >= 3 and not store.recipe.channels
    return GEOMETRY | WARPS | VALUES | (COLOURS if has_colour else {})


def images_of(batches):
    """Channels last, from any adapter."""
    parts = [batch[0] if isinstance(batch, tuple) else batch for batch in batches]
    parts = [part.movedim(-3, -1).cpu() if hasattr(part, "movedim") else part for part in parts]
    return np.concatenate([np.asarray(part) for part in parts])


def read(store, batch_size=64, **options):
    return images_of(Loader(store, batch_size, **{"seed": 0} | options))


def on_255(images):
    white = {"uint8": 255, "uint16": 65535}.get(images.dtype.name, 1)
    return images.astype(float) * 255 / white
