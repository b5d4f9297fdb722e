"""What an image shows beyond its signature. It is looked at only where images seem to be copies."""

import numpy as np
from PIL import Image

from pipeprep.model.arrays import Array

# Detail is compared in 8 x 8 blocks. A block has 4 to 10 cells a side, as the image's size allows.
_BLOCKS = 8
_FEWEST_CELLS, _MOST_CELLS, _PIXELS_FOR_A_CELL = 4, 10, 12
# Amounts of detail are mean squares. Compression alone makes copies disagree by _NOISE.
_NOISE, _FAINT = 2, 4
# The shares of their detail that copies may disagree in: overall, and in the worst few blocks.
_MOST_OVERALL, _MOST_IN_WORST, _WORST_BLOCKS = 0.2, 0.4, 4
# In a smaller thumbnail, a logo cannot be told from the entries of a form.
_SIDE_FOR_FORMS = 64
_MATCHING_CORRELATION = 0.98
_BLANK_LEVELS = 4


def is_blank(pixels: Array) -> bool:
    """Whether an (H, W, C) image is of one colour, perhaps between the bars of padding."""
    middle = _middle(pixels)
    return bool(_is_close(middle, middle[0, 0]).all()) and any(
        _is_close(pixels, line).all() for line in (pixels[:1], pixels[:, :1])
    )


def is_mostly_blank(pixels: Array) -> bool:
    """Whether three quarters have the colour of the middle, or of a corner, where padding is."""
    colours = np.median(_middle(pixels), axis=(0, 1)), pixels[0, 0]
    plain = np.any([_is_close(pixels, colour).all(axis=2) for colour in colours], axis=0)
    return bool(plain.mean() >= 0.75)


def _middle(pixels: Array) -> Array:
    return pixels[tuple(slice(2 * side // 5, 3 * side // 5 + 1) for side in pixels.shape[:2])]


def _is_close(pixels: Array, reference: Array) -> Array:
    if pixels.dtype != np.uint8:
        return np.isclose(pixels, reference, equal_nan=True)
    close: Array = np.abs(pixels.astype(np.int16) - reference) <= _BLANK_LEVELS
    return close


def fine_thumbnail(pixels: Array) -> Image.Image:
    green = pixels[:, :, min(1, pixels.shape[2] - 1)]
    if pixels.dtype != np.uint8:
        green = np.nan_to_num(green.astype(np.float32), posinf=0, neginf=0)
        green = green / (np.abs(green).max() or 1) * 255
    cells = min(max(min(green.shape) // _PIXELS_FOR_A_CELL, _FEWEST_CELLS), _MOST_CELLS)
    return Image.fromarray(green).resize((_BLOCKS * cells + 1,) * 2)


def details_agree(*thumbnails: Image.Image) -> bool:
    """Blur, noise or a logo give one copy more detail. Only two pictures each have their own."""
    size = min(one.size for one in thumbnails)
    first, second = (_detail(one.resize(size)) for one in thumbnails)
    amounts = np.array([(first**2).mean(axis=1), (second**2).mean(axis=1)])
    lesser, shared = amounts.min(axis=0), (first * second).mean(axis=1)
    disagreement = np.maximum(lesser - shared - _NOISE, np.minimum(lesser - shared, 0))
    weights = 1 / (lesser + _FAINT)
    if disagreement @ weights > _MOST_OVERALL * (lesser @ weights + 1):
        return False
    # Resizing disturbs every block, while filling in a form leaves a third or more as they were.
    matching = shared > _MATCHING_CORRELATION * np.sqrt(amounts.prod(axis=0))
    detailed = lesser > _FAINT
    may_be_forms = size[0] >= _SIDE_FOR_FORMS and 3 * matching[detailed].sum() >= detailed.sum()
    worst = np.sort(disagreement * weights)[-_WORST_BLOCKS:].mean()
    return not (may_be_forms and worst > _MOST_IN_WORST)


def _detail(thumbnail: Image.Image) -> Array:
    """A thumbnail less what neighbouring lines and columns share, as a line for each block.

    Margins, bars and the spacing of lines of text leave no trace in it.
    """
    detail = np.diff(np.diff(np.asarray(thumbnail, np.float32), axis=0), axis=1) / 2
    blocks = detail.reshape((_BLOCKS, len(detail) // _BLOCKS) * 2).swapaxes(1, 2)
    return blocks.reshape(_BLOCKS**2, -1)
