"""Headers that would blank a picture, and sound files of unusual build."""

import io

import numpy as np
import pydicom
import pytest
from pydicom import uid

import pipeprep
from tests.drawing import put
from tests.helpers import packed
from tests.imaging.scans import CODECS, dicom, item, ramp, windowed
from tests.imaging.test_dicom import PYDICOM_FILES, assert_close, gray

VALUES = ramp(0, 4095, dtype="uint16")
SHADES = VALUES / 4095 * 255
HOUNSFIELD = {"RescaleSlope": 1, "RescaleIntercept": -1024}


def window(center, width):
    return {"WindowCenter": center, "WindowWidth": width}


def table(entries, first=0, bits=16):
    return item(LUTDescriptor=[len(entries), first, bits], LUTData=entries.astype("<u2").tobytes())


def noise(low, high):
    return np.random.default_rng(0).integers(low, high, VALUES.shape).astype("int16")


MISSES = {
    "in stored units": {"RescaleSlope": 0.002, "RescaleIntercept": 0, **window(2048, 4096)},
    "above": window(9000, 100),
    "below": window(-900, 100),
    "for 16 bits": window(32768, 65536),
    "sigmoid": {"VOILUTFunction": "SIGMOID", **window(9000, 100)},
    "inverted": {"PhotometricInterpretation": "MONOCHROME1", **window(9000, 100)},
    "enhanced": {"SharedFunctionalGroupsSequence": item(FrameVOILUTSequence=item(**window(-9, 2)))},
    "CT": {**HOUNSFIELD, **window(5000, 400)},
    "VOI table": {"VOILUTSequence": table(np.arange(256), first=5000, bits=8)},
    "modality table": {"ModalityLUTSequence": table(np.arange(256), first=5000)},
}


@pytest.mark.parametrize("tags", MISSES.values(), ids=MISSES)
def test_a_header_that_misses_the_values_stops_and_a_window_settles_it(tags):
    with pytest.raises(pipeprep.DataError, match=r'nearly blank.*window="minmax"'):
        gray(dicom(VALUES, **tags))
    expected = 255 - SHADES if "PhotometricInterpretation" in tags else SHADES
    assert_close(gray(dicom(VALUES, **tags), window="minmax"), expected)


def test_a_border_and_burnt_in_text_do_not_hide_a_miss():
    values = ramp(1000, 2000)
    values[:9], values[-2:] = 0, 4095
    put("in/a.dcm", dicom(values, **window(3000, 100)))
    with pytest.raises(pipeprep.DataError, match="window="):
        pipeprep.resize("in", "small", size=8, dtype="uint16", quiet=True)
    put("sound/a.dcm", dicom(values))
    with pytest.raises(pipeprep.PipeprepError, match="window="):
        packed("sound").prepare("in/a.dcm")


def test_slices_that_are_rightly_blank_are_sound():
    air = noise(-1024, -700)
    air[:5] = -3024
    for values, intercept, center, width in [
        (air, 0, 40, 400),
        (air + 1024, -1024, 40, 80),
        (noise(0, 40), 0, 600, 1200),
        (np.full_like(air, 7), 0, 600, 100),
        (VALUES, 0, 50, 2),
    ]:
        data = dicom(values, RescaleSlope=1, RescaleIntercept=intercept, **window(center, width))
        assert_close(gray(data), windowed(values + float(intercept), center, width))
    bone = PYDICOM_FILES / "dicomdirtests/77654033/CT2/17166"
    assert (gray(bone.read_bytes()) == 255).all()


def pet(slope, series="1.2.9", values=VALUES):
    scale = {"RescaleSlope": slope, "RescaleIntercept": 0, **window(2048, 4096)}
    return dicom(values, Modality="PT", SeriesInstanceUID=series, **scale)


@pytest.mark.parametrize("resized", [False, True])
def test_a_faint_slice_is_sound_beside_others_that_its_window_suits(resized):
    slopes = [0.01, 1, 0.002]
    for number, slope in enumerate(slopes):
        put(f"in/{number}.dcm", pet(slope))
    if resized:
        pipeprep.resize("in", "small", size="48x64", mode="gray", encoding="png", quiet=True)
    store = packed("small" if resized else "in", mode="gray", skip_bad=True)
    assert len(store) == 3
    for row, slope in enumerate(slopes):
        assert_close(store[row][..., 0], windowed(VALUES * float(slope), 2048, 4096))


def test_faint_slices_go_through_updates_other_stores_and_prepare():
    put("in/a.dcm", pet(1))
    packed("in", "s.h5", size=8)
    put("in/b.dcm", pet(0.01))
    store = packed("in", "s.h5", size=8)
    assert pipeprep.info("s.h5").conversions["nearly blank in its series' window"] == 1
    assert np.array_equal(store.prepare(pet(0.01)), store[1])
    put("part.csv", "id,y\nb,1\n")
    part = packed("s.h5", "part.h5", size=4, labels="part.csv", subset=True)
    assert part.ids.tolist() == ["b"]
    assert pipeprep.verify("s.h5", source="in").ok


@pytest.mark.parametrize("run", [pipeprep.pack, pipeprep.resize])
def test_a_series_whose_window_suits_no_slice_stops_even_with_skip_bad(run):
    put("in/sound.dcm", pet(1))
    put("in/empty.dcm", pet(0.01, "1.2.8", noise(0, 40)))
    put("in/missed.dcm", pet(0.01, "1.2.8"))
    for skip_bad in (False, True):
        with pytest.raises(pipeprep.DataError, match="window=") as caught:
            run("in", "s.h5" if run is pipeprep.pack else "s", size=8, skip_bad=skip_bad)
        assert [fault.name for fault in caught.value.faults] == ["in/missed.dcm"]


def test_a_blank_radiograph_is_a_bad_image():
    put("in/a.dcm", dicom(VALUES, Modality="DX", **window(2048, 4096)))
    put("in/b.dcm", dicom(VALUES // 20, Modality="DX", **window(2048, 4096)))
    assert packed("in", skip_bad=True).ids.tolist() == ["a"]


def test_a_table_is_as_deep_as_its_entries_unless_it_is_only_dim():
    entries = np.arange(4096)
    assert_close(gray(dicom(VALUES, VOILUTSequence=table(entries))), SHADES)
    assert_close(gray(dicom(VALUES, VOILUTSequence=table(entries // 16))), VALUES // 16)
    dim = dicom(VALUES, VOILUTSequence=table(entries // 2, bits=12))
    assert_close(gray(dim), VALUES // 2 / 4095 * 255)


@pytest.mark.parametrize("count", [255, 256])
@pytest.mark.parametrize("representation", ["US", "OW"])
@pytest.mark.parametrize("word", ["u1", "<u2"])
def test_8_bit_entries_come_one_or_two_to_a_word(count, representation, word):
    values, entries = ramp(0, 254, dtype="uint8"), (255 - np.arange(256)).astype(word)
    words = entries.view("<u2")[:count]
    (lut,) = item(LUTDescriptor=[count, 0, 8])
    lut.add_new(
        "LUTData", representation, words.tolist() if representation == "US" else bytes(words)
    )
    assert np.array_equal(gray(dicom(values, VOILUTSequence=[lut])), 255 - values)


@pytest.mark.parametrize(
    "kind", [uid.XRayAngiographicImageStorage, uid.XRayRadiofluoroscopicImageStorage]
)
def test_fluoroscopy_is_shown_without_its_modality_table(kind):
    squares = table(np.arange(4096) ** 2 // 4096)
    data = dicom(VALUES, SOPClassUID=kind, ModalityLUTSequence=squares, **window(2048, 4096))
    assert_close(gray(data), SHADES)


@pytest.mark.parametrize("syntax", CODECS, ids=lambda syntax: syntax.keyword)
def test_padding_may_follow_a_frame_but_not_replace_its_end(syntax):
    coded = bytes(CODECS[syntax](VALUES))
    for padding in (bytes(300), b"\xff" * 300):
        assert_close(gray(dicom(VALUES, syntax, coded + padding)), SHADES)
    with pytest.raises(pipeprep.DataError, match="ends early"):
        gray(dicom(VALUES, syntax, coded[:-20] + bytes(300)))


def test_a_file_without_a_preamble_may_begin_at_any_early_tag():
    whole = dicom(VALUES, InstanceCreationDate="20010101")
    for tag in (b"\2\0\1\0", b"\2\0\2\0", b"\2\0\x10\0", b"\x08\0\x12\0"):
        assert_close(gray(whole[whole.index(tag, 132) :]), SHADES)
    bare = pydicom.Dataset(pydicom.dcmread(io.BytesIO(whole)))
    bare.PixelData = VALUES.astype(">u2").tobytes()
    pydicom.dcmwrite(buffer := io.BytesIO(), bare, implicit_vr=False, little_endian=False)
    assert_close(gray(buffer.getvalue()), SHADES)
