"""`pipeprep.prepare`: an evaluation batch of images that are in no store."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, UsageError
from pipeprep.model.wording import printable
from pipeprep.reader.batches.arguments import check_size
from pipeprep.reader.batches.scaling import Normalize, Scaler, Scaling
from pipeprep.reader.changes.cpu import frame_into
from pipeprep.reader.changes.draws import draw_framing
from pipeprep.reader.changes.options import AugmentOptions
from pipeprep.reader.pixels.given import GivenPixels
from pipeprep.reader.views.prepare import Preparer, of_one_recipe
from pipeprep.reader.views.store import Store
from pipeprep.store.like import read_like


def prepare(
    images: Iterable[Any], like: Any, size: Any, normalize: Normalize, transform: Any, decode: Any
) -> Array:
    is_one = isinstance(images, str | bytes | bytearray) or getattr(images, "ndim", 0) in (2, 3)
    if is_one or not isinstance(images, Iterable):
        raise UsageError("prepare takes a list of images; for one, give [image]")
    if isinstance(like, Store):
        stores, field = of_one_recipe(like.all_stored), like.pixels.field
    elif isinstance(like, str | os.PathLike):
        stores = [read_like(os.path.expanduser(like))]
        field = stores[0].schema[0]
    else:
        raise UsageError(f"like is a store, or the path of its JSON, not {type(like).__name__}")
    size, factors = check_size(size, field.size), Scaling.of(normalize, field, False).before
    preparer = Preparer(stores, field, transform, decode)
    made = [row for number, image in enumerate(images) for row in _rows(preparer, image, number)]
    batch = np.empty((len(made), *size, field.depth), field.dtype)
    if made:
        pixels, payloads = zip(*made, strict=True)
        source = GivenPixels(pixels, payloads if field.encoding == "jpeg" else ())
        rows, unchanged = np.arange(len(made)), AugmentOptions()
        centres = draw_framing(unchanged, rows.astype(np.uint64), source.sizes(rows), size)
        frame_into(batch, source, rows, None if size == field.size else centres, unchanged)
    if factors is None:
        return batch
    floats = np.empty(batch.shape, np.float32)
    Scaler(factors).write(floats, batch)
    return floats


def _rows(preparer: Preparer, image: Any, number: int) -> list[tuple[Array, bytes]]:
    try:
        return preparer.rows(image)
    except (BadImage, OSError) as error:
        name = printable(str(image)) if isinstance(image, str | os.PathLike) else f"image {number}"
        raise BadImage(f"{name}: {getattr(error, 'strerror', None) or error}") from error.__cause__
