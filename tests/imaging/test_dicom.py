import io
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import Image, features
from pydicom import uid

import pipeprep
from tests.drawing import encoded, photo, put
from tests.helpers import PIPEPREP, bytes_of, cli, packed, pixels_of, psnr, python
from tests.imaging.scans import PATIENT, SYNTAXES, dicom, item, ramp, windowed

CT = {"RescaleSlope": 2, "RescaleIntercept": -100, "WindowCenter": [40, 5], "WindowWidth": [400, 9]}
PYDICOM_FILES = Path(pydicom.__file__).parent / "data" / "test_files"
needs_full_pillow = pytest.mark.skipif(
    not features.check("jpg_2000"), reason="pydicom decodes only with a Pillow that has JPEG 2000"
)


def gray(data, **options):
    return pixels_of(data, "IM0001", mode="gray", **options)[..., 0]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=0.501)


@pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("values", [ramp(), ramp(0, 900, dtype="uint16")], ids=["signed", "plain"])
def test_every_compression_gives_the_viewers_shades(syntax, values):
    expected = windowed(values * 2.0 - 100, 40, 400)
    assert_close(gray(dicom(values, syntax, **CT)), expected)
    inverted = dicom(values, syntax, **CT, PhotometricInterpretation="MONOCHROME1")
    assert_close(gray(inverted), 255 - expected)


def test_a_narrow_window_on_fractional_units_keeps_its_shades():
    values = ramp(0, 4000, dtype="uint16")
    data = dicom(values, RescaleSlope=0.001, RescaleIntercept=0)
    assert_close(gray(data, window="0.5:1"), (values / 1000).clip(0, 1) * 255)
    assert_close(gray(data, window="2:4"), values / 4000 * 255)


def test_without_a_window_the_frames_range_is_used_less_its_padding():
    values = ramp(100, 425)
    expected = (values - 100) / 325 * 255
    assert_close(gray(dicom(values, WindowCenter=None, WindowWidth=0)), expected)
    assert_close(gray(dicom(values, RescaleSlope=-1, RescaleIntercept=0)), 255 - expected)
    for padding in (-2000, 3000):
        values[5], expected[5] = padding, 0
        assert_close(gray(dicom(values, PixelPaddingValue=padding)), expected)
    deep = gray(dicom(values, PixelPaddingValue=3000), dtype="uint16")
    assert_close(deep, expected * 257)


def test_unused_bits_are_ignored():
    values = ramp(-2000, 2000)
    marked = (values.view("uint16") & 0x0FFF | 0x4000).view("int16")
    assert_close(gray(dicom(marked, BitsStored=12, HighBit=11)), (values + 2000) / 4000 * 255)


def test_tables_functions_and_functional_groups():
    values = ramp(-8, 300)
    entries = (np.arange(256) ** 2 // 16).astype("<u2")
    table = item(LUTDescriptor=[256, 10, 12], LUTData=entries.tobytes())
    looked_up = entries[(values - 10).clip(0, 255)]
    window = {"WindowCenter": 100, "WindowWidth": 50}
    groups = item(FrameVOILUTSequence=item(**window))
    for tags, expected in [
        ({"VOILUTSequence": table}, looked_up / 4095 * 255),
        ({"ModalityLUTSequence": table, **window}, windowed(looked_up, 100, 50)),
        ({"VOILUTFunction": "SIGMOID", **window}, 255 / (1 + np.exp(-4 * (values - 100) / 50))),
        ({"VOILUTFunction": "LINEAR_EXACT", **window}, ((values - 75) / 50).clip(0, 1) * 255),
        ({"SharedFunctionalGroupsSequence": groups}, windowed(values, 100, 50)),
        ({"PresentationLUTShape": "INVERSE", **window}, 255 - windowed(values, 100, 50)),
    ]:
        assert_close(gray(dicom(values, **tags)), expected)


def test_each_window_gives_a_channel_in_the_files_units():
    put("in/a.dcm", dicom(values := ramp(), **CT))
    windows = ["--window", "40:80", "--window", "-600:1500"]
    assert cli("pack", "in", "s.h5", *windows, "--window", "40:80").returncode == 0
    soft, lung = (windowed(values * 2.0 - 100, *one) for one in ((40, 80), (-600, 1500)))
    assert_close(pipeprep.open("s.h5")[0], np.dstack([soft, lung, soft]))


def test_a_jpeg_inside_is_shrunk_as_it_is_decoded():
    image = photo(640, 480)
    jpeg = encoded(image, quality=95)
    tags = {"PhotometricInterpretation": "YBR_FULL_422"}
    data = dicom(np.asarray(image), uid.JPEGBaseline8Bit, jpeg, **tags)
    assert np.array_equal(pixels_of(data, size=48), pixels_of(jpeg, size=48))


def test_frames_and_libraries_are_recorded_and_the_patient_is_not():
    put("in/frames.dcm", dicom(np.stack([ramp(), -ramp()])))
    put("in/DICOMDIR", bytes(128) + b"DICM")
    whole = dicom(ramp())
    for position in range(132, whole.index(b"\xe0\x7f") + 12):
        put(f"in/{position}.dcm", whole[:position] + b"\x7f" + whole[position + 1 :])
    done = cli("pack", "in", "s.h5", "--size", 8, "--skip-bad", "--json")
    assert done.returncode == 0 and '"first of several frames": 1' in done.stdout
    assert "DICOMDIR" not in done.stdout
    for text in (done.stdout, done.stderr, bytes_of("s.h5").decode("latin-1")):
        assert PATIENT[:7] not in text
    assert pipeprep.open("s.h5").stored.contents.libraries["pydicom"] == pydicom.__version__
    put("plain/a.png", 1)
    assert "pydicom" not in packed("plain", "plain.h5").stored.contents.libraries


def test_cut_files_and_false_sizes_are_named():
    values = np.random.default_rng(0).integers(0, 4000, (48, 64), dtype=np.uint16)
    for number, syntax in enumerate(SYNTAXES):
        whole = dicom(values, syntax)
        put(f"in/good{number}.dcm", whole)
        put(f"in/bad_rows{number}.dcm", dicom(values, syntax, Rows=60))
        put(f"in/bad_huge{number}.dcm", dicom(values, syntax, Rows=60000, Columns=60000))
        for length in (200, len(whole) // 2, len(whole) - 40):
            put(f"in/bad_cut{number}_{length}.dcm", whole[:length])
    (output,) = pipeprep.pack("in", "s.h5", size=8, skip_bad=True, quiet=True).outputs
    assert {fault.name for fault in output.skipped} == {f.stem for f in Path("in").glob("bad*")}
    for fault in output.skipped:
        assert "ends early" in fault.cause or "cut" not in fault.name, fault


def test_a_missing_extra_is_one_message():
    for number in range(3):
        put(f"in/{number}.dcm", dicom(ramp()))
    said = python(
        "import sys; sys.modules['pydicom'] = None; import pipeprep\n"
        "try: pipeprep.pack('in', 's.h5', size=8, dtype='uint8', skip_bad=True)\n"
        "except pipeprep.UsageError as error: print(error)"
    )
    assert said.startswith("DICOM needs pipeprep's `dicom` extra: pip install pydicom numpy==")
    assert said.count("\n") == 1


@needs_full_pillow
@pytest.mark.parametrize(
    "name",
    "examples_ybr_color examples_palette examples_jpeg2k examples_rgb_color SC_rgb_jpeg_dcmtk "
    "SC_rgb_rle SC_rgb_small_odd_big_endian SC_ybr_full_422_uncompressed SC_rgb_gdcm_KY "
    "SC_jpeg_no_color_transform SC_rgb_jpeg_app14_dcmd SC_rgb_dcmtk_+eb+cr ExplVR_BigEnd".split(),
)
def test_colour_agrees_with_pydicom(name):
    data = (PYDICOM_FILES / f"{name}.dcm").read_bytes()
    header = pydicom.dcmread(io.BytesIO(data))
    expected = pydicom.pixels.pixel_array(header, index=0)
    if expected.ndim == 2:
        expected = pydicom.pixels.apply_color_lut(expected, header) / 257
    assert psnr(pixels_of(data, no_icc=True), expected) > 45


def as_dcmtk_shows(file):
    header = pydicom.dcmread(file)
    syntax = header.file_meta.TransferSyntaxUID
    if syntax in uid.JPEG2000TransferSyntaxes:  # DCMTK lacks it, so Pillow unpacks it first.
        header.decompress(decoding_plugin="pillow")
        header.save_as(file := "unpacked.dcm")
    elif syntax in uid.JPEGLSTransferSyntaxes:
        subprocess.run(["dcmdjpls", file, "unpacked.dcm"], check=True)
        file = "unpacked.dcm"
    shades = ["+Wi", "1"] if "WindowCenter" in header else ["+Wm"]
    if "VOILUTSequence" in header:
        shades = ["+Wl", "1"]
    subprocess.run(["dcmj2pnm", "--no-overlays", *shades, file, "shown.pnm"], check=True)
    return np.asarray(Image.open("shown.pnm").convert("RGB"))


@needs_full_pillow
@pytest.mark.skipif(not shutil.which("dcmj2pnm"), reason="needs DCMTK")
def test_real_files_agree_with_dcmtk(real):
    names = (
        "CT_small MR_small_RLE MR_small_jpeg_ls_lossless MR_small_bigendian JPGExtended image_dfl "
        "SC_rgb_jpeg_gdcm SC_rgb_jls_lossy_line SC_rgb_rle_16bit examples_overlay liver_1frame"
    )
    files = [*real.glob("dicom/*/*.dcm"), *(PYDICOM_FILES / f"{n}.dcm" for n in names.split())]
    for file in files:
        difference = pixels_of(file.read_bytes()).astype(int) - as_dcmtk_shows(file)
        assert np.abs(difference).max() <= 1, file


def test_a_mask_keeps_its_numbers_where_an_image_would_be_scaled():
    classes = ramp(0, 3, (6, 8), "uint8")
    for name, mask in {"a": dicom(classes), "b": b"P5 8 6 3\n" + classes.tobytes()}.items():
        put(f"in/{name}.dcm", dicom(ramp(shape=(6, 8))))
        put(f"masks/{name}", mask)
    store = packed("in", masks="masks")
    assert all(np.array_equal(store.masks[row], classes) for row in range(2))


def test_the_store_is_the_same_for_any_number_of_workers():
    for number in range(12):
        put(f"in/{number}.dcm", dicom(ramp(high=100 * number), SYNTAXES[number % len(SYNTAXES)]))
    for jobs in (1, 3):
        pipeprep.pack("in", f"{jobs}.npy", size=16, jobs=jobs, quiet=True)
    assert bytes_of("1.npy") == bytes_of("3.npy")


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's memory figures")
def test_child_processes_take_turns_with_huge_images():
    data = dicom(
        np.zeros((9000, 9000), "uint16"), uid.JPEGLSLossless, WindowCenter=1, WindowWidth=9
    )
    for number in range(4):
        put(f"in/{number}.dcm", data)
    job = subprocess.Popen([*PIPEPREP, "pack", "in", "s.npy", "--size", "8", "--jobs", "4"])
    most_at_once = 0
    while job.poll() is None:
        with suppress(OSError):
            lists = Path(f"/proc/{job.pid}/task").glob("*/children")
            children = " ".join(one.read_text() for one in lists).split()
            pages = [int(Path(f"/proc/{one}/statm").read_text().split()[1]) for one in children]
            most_at_once = max(most_at_once, sum(pages) * os.sysconf("SC_PAGE_SIZE"))
        time.sleep(0.01)
    # One takes about 350 MB, and an idle child under 100 MB.
    assert job.returncode == 0 and most_at_once < 800_000_000
