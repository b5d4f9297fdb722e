"""What was done to a source to show it as a viewer would: one bit each, stored per row."""

import zlib

import numpy as np

from pipeprep.model.arrays import Array

ORIENTED = 1
PROFILED = 2
CMYK = 4
FLATTENED = 8
NARROWED = 16
WIDENED = 32
FIRST_FRAME = 64
DAMAGED = 128
COPIED = 256
PROFILE_IGNORED = 512
DICOM = 1024
WINDOWED = 2048
# These only say which optional library's version the output must record.
BY_LIBHEIF = 4096
BY_LIBAVIF = 8192
BY_TIFFFILE = 16384
# A slice that its DICOM window leaves nearly blank is sound if the window suits others of its
# series. So the bits from `SERIES_SHIFT` on hold a digest of the series and the window.
NEARLY_BLANK = 32768
SERIES_SHIFT = 16

_WORDS = {
    ORIENTED: "turned upright by EXIF",
    PROFILED: "colour profile to sRGB",
    CMYK: "CMYK to RGB",
    FLATTENED: "transparency on white",
    NARROWED: "16-bit scaled to 8",
    WIDENED: "8-bit scaled to 16",
    FIRST_FRAME: "first of several frames",
    DAMAGED: "damaged, kept by --lenient",
    COPIED: "JPEG copied without loss",
    PROFILE_IGNORED: "unusable colour profile ignored",
    DICOM: "DICOM as a viewer shows it",
    WINDOWED: "through --window",
    NEARLY_BLANK: "nearly blank in its series' window",
}


def of_series(description: bytes) -> int:
    return zlib.crc32(description) >> SERIES_SHIFT << SERIES_SHIFT


def union(bits: Array) -> int:
    return int(np.bitwise_or.reduce(bits, axis=None))


def tally(bits: Array) -> dict[str, int]:
    # A --window replaces the viewer's own, so such a row is counted only under that.
    bits = np.where(bits & WINDOWED, bits & ~np.array(DICOM, bits.dtype), bits)
    counts = {words: int(np.count_nonzero(bits & bit)) for bit, words in _WORDS.items()}
    return {words: count for words, count in counts.items() if count}
