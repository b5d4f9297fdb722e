"""A `Jitter`, applied on the processor: colour, blur and holes, in place."""

from functools import partial

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.reader.changes.draws import LUMA, Jitter
from pipeprep.reader.changes.opencv import apply_into, opencv


def jitter_each(images: Array, jitter: Jitter, is_color: bool) -> None:
    """With `is_color` the channels are red, green, blue and perhaps alpha; otherwise planes."""
    gains, lifts, mixes, sigmas, holes = jitter
    recolored = (gains != 1) | (lifts != 0) | (mixes != np.eye(3)).any(axis=(1, 2))
    for index, image in enumerate(images):
        if recolored[index]:
            mix = mixes[index] if is_color else None
            apply_into(image, image, partial(_recolor, gains[index], lifts[index], mix))
        if sigmas[index]:
            apply_into(image, image, partial(_blur, sigmas[index]))
        for top, bottom, left, right in holes[index].tolist():
            image[top:bottom, left:right] = 0


def _recolor(gain: float, lift: float, mix: Array | None, source: Array, result: Array) -> None:
    cv2, depth = opencv(), source.shape[2]
    means = np.array(cv2.mean(source) if lift else (0, 0, 0, 0))
    matrix = np.eye(depth, depth + 1)
    if mix is None:
        matrix *= gain
        matrix[:, depth] = lift * means[:depth]
    else:
        matrix[:3, :3] = gain * mix
        matrix[:3, depth] = lift * (LUMA @ means[:3])
    if source.dtype.kind == "f":
        # Whole numbers stop at black and white. Floats do too, unless they were beyond already.
        least, most = min(0, source.min()), max(1, source.max())
        cv2.transform(source, matrix, result)
        result.clip(least, most, out=result)
    else:
        cv2.transform(source, matrix, result)


def _blur(sigma: float, source: Array, result: Array) -> None:
    cv2 = opencv()
    # This is faster than GaussianBlur on large images, but is not meant to work in place.
    bell = cv2.getGaussianKernel(2 * round(3 * sigma) + 1, sigma, cv2.CV_32F)
    cv2.sepFilter2D(source.copy(), -1, bell, bell, result, borderType=cv2.BORDER_REFLECT)
