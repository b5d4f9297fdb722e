import struct

import numpy as np
import pytest
from PIL import Image

import pipeprep
from tests.drawing import encoded
from tests.helpers import pixels_of

GRAY, RGB, INKS, YCBCR, LAB = 1, 2, 5, 6, 8
UNSPECIFIED, ALPHA = 0, 2


def tiff(pixel, photometric, extra, planar, bits=8):
    """An uncompressed TIFF, 8 x 8, of one pixel value."""
    values = np.tile(np.array(pixel) * (2**bits - 1) // 255, (64, 1)).astype(f"<u{bits // 8}")
    planes = [plane.tobytes() for plane in (values.T if planar else [values])]
    tags = {
        256: [8],
        257: [8],
        258: [bits] * len(pixel),
        259: [1],
        262: [photometric],
        273: [8 + len(plane) * number for number, plane in enumerate(planes)],
        277: [len(pixel)],
        278: [8],
        279: [len(plane) for plane in planes],
        284: [1 + planar],
    } | ({338: extra} if extra else {})
    body, entries, tail = b"".join(planes), struct.pack("<H", len(tags)), b""
    for tag, numbers in tags.items():
        data = struct.pack(f"<{len(numbers)}H", *numbers)
        if len(data) > 4:
            place = 14 + len(body) + 12 * len(tags) + len(tail)
            data, tail = struct.pack("<I", place), tail + data
        entries += struct.pack("<HHI", tag, 3, len(numbers)) + data.ljust(4, b"\0")
    return b"II*\0" + struct.pack("<I", 8 + len(body)) + body + entries + bytes(4) + tail


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("planar", [False, True])
def test_no_band_is_dropped(planar, bits):
    for pixel, photometric, extra in [
        ((40, 90, 30, 120), RGB, [UNSPECIFIED]),
        ((40, 90, 30, 255, 120), RGB, [ALPHA, UNSPECIFIED]),
        ((40, 120), GRAY, [UNSPECIFIED]),
        ((40, 90, 30, 0, 120), INKS, [UNSPECIFIED]),
        ((40, 90, 30, 120), LAB, [UNSPECIFIED]),
    ]:
        for mode in ("rgb", "rgba"):
            with pytest.raises(pipeprep.DataError, match=f"{len(pixel)} bands .*bands="):
                pixels_of(tiff(pixel, photometric, extra, planar, bits), mode=mode)


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("planar", [False, True])
def test_padding_and_alpha_are_not_bands(planar, bits):
    for fourth, extra in [(0, [UNSPECIFIED]), (255, [UNSPECIFIED]), (255, [ALPHA]), (255, [])]:
        data = tiff((40, 90, 30, fourth), RGB, extra, planar, bits)
        assert (pixels_of(data, dtype="uint8") == (40, 90, 30)).all()
    unmarked = tiff((40, 90, 30, 120), RGB, [], planar, bits)
    assert (pixels_of(unmarked, dtype="uint8", mode="rgba") == (40, 90, 30, 120)).all()
    with pytest.raises(pipeprep.DataError, match=r'fourth band .*mode="rgba"'):
        pixels_of(unmarked)


def test_subsampled_ycbcr_is_not_misread():
    whole = tiff((128, 128, 128), YCBCR, [], planar=False)
    sizes = (struct.pack("<HHIH", 279, 3, 1, size) for size in (192, 96))
    with pytest.raises(pipeprep.DataError, match="not supported"):
        pixels_of(whole.replace(*sizes))


def pages(count, description):
    first, *rest = (Image.new("L", (8, 8), 50 + number) for number in range(count))
    return encoded(first, "TIFF", save_all=True, append_images=rest, description=description)


def test_pages_that_are_channels_are_refused_and_other_pages_are_not():
    ome = '<OME><Pixels SizeC="3" SizeZ="1"/></OME>'
    for text in ("ImageJ=1.53\nimages=3\nchannels=3\n", ome, '{"shape": [3, 8, 8], "axes": "CYX"}'):
        with pytest.raises(pipeprep.DataError, match=r"3 channel pages .*bands="):
            pixels_of(pages(3, text))
    for data in (pages(3, "ImageJ=1.53\nimages=3\nslices=3\n"), pages(1, ome)):
        assert (pixels_of(data) == 50).all()
