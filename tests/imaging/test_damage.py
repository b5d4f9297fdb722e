import struct
import sys
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image

import pipeprep
from tests.drawing import encoded, noise, photo, put
from tests.helpers import packed, pixels_of, python

JPEG = encoded(noise(), quality=90)
HALF, END = len(JPEG) // 2, b"\xff\xd9"
TABLE, SCAN = JPEG.index(b"\xff\xdb"), JPEG.index(b"\xff\xda")
PNG = encoded(noise(), "PNG")
DAMAGED = {
    "cut, end marker added": JPEG[:HALF] + END,
    "zeroed block": JPEG[:HALF] + bytes(4096) + JPEG[HALF + 4096 :],
    "second half zeroed": JPEG[:HALF] + bytes(len(JPEG) - HALF - 2) + END,
    "tail zeroed": JPEG[:-402] + bytes(400) + END,
}


def cause_for(data, name="a.jpg", **options):
    with pytest.raises(pipeprep.DataError) as raised:
        pixels_of(data, name, size=16, **options)
    (fault,) = raised.value.faults
    assert fault.name.endswith(name)
    return fault.cause


@pytest.mark.parametrize("data", DAMAGED.values(), ids=DAMAGED)
def test_damage_is_a_fault_unless_lenient(data):
    assert "damaged" in cause_for(data)
    assert error_at_top(pixels_of(data, lenient=True)) == 0


def error_at_top(image):
    return np.abs(image[:48].astype(int) - pixels_of(JPEG)[:48]).max()


@pytest.mark.parametrize(
    "data",
    [
        JPEG + b"trailer" * 20,
        JPEG[:-2] + bytes(300) + END,
        JPEG[:-2] + b"\xff" * 30 + END,
        JPEG[:-2] + b"twelve bytes" + END,
        JPEG[:TABLE] + b"\0\0junk" + JPEG[TABLE:],
        JPEG[: SCAN + 11] + bytes(3) + JPEG[SCAN + 14 :],
        JPEG[:11] + b"\2\1" + JPEG[13:],
    ],
    ids=["trailer", "zeros", "fill", "stray", "between segments", "scan fields", "JFIF 2"],
)
def test_what_cameras_leave_is_harmless(data):
    assert np.array_equal(pixels_of(data, size=40), pixels_of(JPEG, size=40))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF"])
def test_every_cut_is_a_fault(kind):
    data = encoded(noise(64, 48), kind)
    for cut in range(1, 40):
        put(f"in/{cut}.jpg", data[: len(data) * cut // 40])
    with pytest.raises(pipeprep.DataError, match="39 of 39"):
        packed("in", size=8)


def test_a_progressive_jpeg_cut_between_scans_is_a_fault():
    data = encoded(noise(), progressive=True)
    assert "ends early" in cause_for(data[: data.rindex(b"\xff\xc4")])


@pytest.mark.parametrize(
    ("data", "name", "words"),
    [
        (b"", "a.jpg", "empty"),
        (JPEG[:HALF], "a.jpg", "ends early"),
        (bytes(5000), "a.jpg", "zeros"),
        (b"<!DOCTYPE html><html>404</html>", "a.jpg", "HTML"),
        (PNG[:9000] + bytes(100) + PNG[9100:], "a.png", "checksum"),
        (b"\0\0\0\x18ftypheic" + bytes(50), "a.jpg", "HEIC"),
        (b"\0\0\0\x18ftypheic" + bytes(50), "a.HEIC", "HEIC"),
        (bytes(128) + b"DICM" + bytes(50), "IM0001", "DICOM"),
        (JPEG.replace(b"\xff\xc0\0\x11\x08", b"\xff\xc1\0\x11\x0c"), "a.jpg", "12-bit"),
        (encoded(photo(), "TIFF"), "a.NEF", "camera raw"),
        (encoded(Image.new("I", (8, 8), 70000), "TIFF"), "a.tif", "32-bit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_cause_is_named(data, name, words):
    assert words in cause_for(data, name)


def test_a_header_past_the_pixel_limit_is_refused_unread():
    frame = JPEG.index(b"\xff\xc0") + 5
    assert "limit" in cause_for(JPEG[:frame] + struct.pack(">HH", 60000, 60000) + JPEG[frame + 4 :])
    header = b"IHDR" + struct.pack(">II", 99999, 99999) + PNG[24:29]
    assert "limit" in cause_for(PNG[:12] + header + zlib.crc32(header).to_bytes(4) + PNG[33:])


def test_a_file_past_the_size_limit_is_refused_unread():
    with put("in/a.jpg", JPEG).open("r+b") as file:
        file.truncate(2 * 10**9)
    with pytest.raises(pipeprep.DataError, match="limit"):
        packed("in", size=8)


def test_a_200_megapixel_photo_passes():
    put("in/a.jpg", Image.new("L", (16320, 12240), 90))
    assert (packed("in", size=64)[0] == 90).all()


@pytest.mark.filterwarnings("ignore")
def test_random_damage_is_never_a_crash():
    random = np.random.default_rng(0)
    for kind in ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF"):
        whole = np.frombuffer(encoded(photo(40, 30), kind), np.uint8)
        for number in range(150):
            data = whole.copy()
            data[random.integers(0, min(len(data), 400), 3)] = random.integers(0, 256, 3)
            put(f"in/{kind}{number}.jpg", data.tobytes())
    (output,) = pipeprep.pack("in", "s.h5", size=8, skip_bad=True).outputs
    assert output.images + len(output.skipped) == len(list(Path("in").iterdir()))


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak memory figure")
def test_many_huge_images_need_no_more_memory_than_one():
    data = encoded(Image.new("RGB", (9000, 9000)), "PNG", compress_level=1)
    peaks = []
    for count in (1, 4):
        for number in range(count):
            put(f"in/{number}.png", data)
        code = (
            "import sys; sys.modules['imagecodecs'] = None; import pipeprep\n"
            f"pipeprep.pack('in', '{count}.npy', size=8, jobs=4)\n"
            "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
        )
        peaks.append(int(python(code)))
    assert peaks[1] < 1.3 * peaks[0]


def bmp(bits, compression, extra=b""):
    info = struct.pack("<IiiHHIIiiII", 40, 4, 4, 1, bits, compression, 64, 0, 0, 0, 0) + extra
    return b"BM" + struct.pack("<III", 78 + len(info), 0, 14 + len(info)) + info + bytes(64)


UNSUPPORTED = {
    "BMP of 4 bits a colour": bmp(16, 3, struct.pack("<3I", 0xF00, 0xF0, 0xF)),
    "BMP of 2 bits": bmp(2, 0, bytes(16)),
    "BMP around a PNG": bmp(24, 5),
    "JPEG-LS": imagecodecs.jpegls_encode(np.asarray(photo(16, 16))),
    "hierarchical JPEG": JPEG.replace(b"\xff\xc0\0\x11", b"\xff\xc5\0\x11"),
    "TIFF in JBIG": encoded(photo(16, 16), "TIFF").replace(
        *(struct.pack("<HHIH", 259, 3, 1, compression) for compression in (1, 34661))
    ),
    "Apple's PNG": PNG[:8] + b"\0\0\0\0CgBI" + zlib.crc32(b"CgBI").to_bytes(4) + PNG[8:],
}


@pytest.mark.parametrize("data", UNSUPPORTED.values(), ids=UNSUPPORTED)
def test_a_sound_file_that_cannot_be_read_is_not_called_damaged(data):
    cause = cause_for(data)
    assert "not supported" in cause and "damaged" not in cause
