"""What a grey DICOM image's numbers stand for, and the shades that a viewer gives them.

In the standard's order: the modality table or rescale gives real units, such as Hounsfield's; the
VOI table or window gives shades; and MONOCHROME1 inverts those.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from pydicom import uid

from pipeprep.imaging.values import MISSED_VALUES, Curve, RawValues, window_ramp
from pipeprep.model import conversions
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage
from pipeprep.model.recipe import MINMAX

_FUNCTIONAL_GROUPS = ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence")
# Their modality table leads back to the intensity of the X-rays, and is not for display.
_FLUOROSCOPY = (
    uid.XRayAngiographicImageStorage,
    uid.XRayRadiofluoroscopicImageStorage,
    "1.2.840.10008.5.1.4.1.1.12.3",  # bi-plane angiography
)
_RADIOGRAPHS = ("CR", "DX", "MG")  # Each is a whole picture, which no other can speak for.
_NEARLY_BLANK = 1 / 15  # of black to white. 12 bits that are shown as 16 span less.
_NOISE_LEVELS = 128  # An empty slice spans fewer stored numbers.
_BELOW_AIR, _WATER, _BONE = -1100, 0, 500  # in Hounsfield units


def gray_values(header: Any, numbers: Array) -> RawValues:
    inverted = (
        header.PhotometricInterpretation == "MONOCHROME1"
        or header.get("PresentationLUTShape") == "INVERSE"
    )
    return RawValues(
        numbers,
        units=_units(header, signed=numbers.dtype.kind == "i"),
        blank=_padding(header, numbers.dtype),
        inverted=inverted,
        whole_steps=numbers.dtype.kind != "f",
    )


def for_given_window(header: Any, values: RawValues) -> RawValues:
    """--window is the way out of a bad header, so a modality table may not blank its picture."""
    if header.get("ModalityLUTSequence") and not _shows(values, values.curve_of(MINMAX)):
        return values if _is_empty(values) else replace(values, units=np.asarray)
    return values


def shown(header: Any, values: RawValues, dtype: str) -> tuple[Array, int]:
    """The shades, and the bits of `conversions` by which the slices of a series are judged."""
    curve, is_slice = _own_curve(header, values), header.get("Modality") not in _RADIOGRAPHS
    if _shows(values, curve):
        bits = _series(header) if is_slice else 0
    elif _is_empty(values) or _is_other_tissue(values, curve):
        bits = 0
    elif is_slice:
        bits = _series(header) | conversions.NEARLY_BLANK
    else:
        raise BadImage(MISSED_VALUES)
    return values.shaded(curve, dtype), bits


def _series(header: Any) -> int:
    settings = _for_first_frame(header, "FrameVOILUTSequence")
    window = _number(settings, "WindowCenter"), _number(settings, "WindowWidth")
    tables = [*(settings.get("VOILUTSequence") or ()), *(header.get("ModalityLUTSequence") or ())]
    facts = header.get("SeriesInstanceUID"), *window, *(one.LUTDescriptor for one in tables)
    return conversions.of_series(" ".join(map(str, facts)).encode())


def _levels(values: RawValues, numbers: Array) -> Array:
    """Without the least and the greatest, which may be a border or burnt-in text."""
    return np.unique(numbers[np.isfinite(numbers) & ~values.is_blank(numbers)])[1:-1].astype(float)


def _shows(values: RawValues, curve: Curve) -> bool:
    sample = values.numbers[:: 1 + len(values.numbers) // 8, ::5]  # It nearly always settles it.
    levels = (_levels(values, numbers) for numbers in (sample, values.numbers))
    return any(len(some) and _tells_apart(curve, values.units(some)) for some in levels)


def _is_empty(values: RawValues) -> bool:
    levels = _levels(values, values.numbers)
    return not len(levels) or bool(values.whole_steps and np.ptp(levels) < _NOISE_LEVELS)


def _is_other_tissue(values: RawValues, curve: Curve) -> bool:
    """A CT's window is chosen for a tissue, so a slice of only air or only bone is blank."""
    intercept, densest = values.units(np.array([0, _levels(values, values.numbers)[-1]]))
    is_ct = _BELOW_AIR < intercept < _WATER or _BELOW_AIR < densest < _WATER
    return is_ct and _tells_apart(curve, np.array([_BELOW_AIR, _BONE]))


def _tells_apart(curve: Curve, in_units: Array) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.ptp(curve(in_units).clip(0, 1)) > _NEARLY_BLANK)


def _own_curve(header: Any, values: RawValues) -> Curve:
    """The file's table, or else its first window, or else the frame's least to greatest value."""
    settings = _for_first_frame(header, "FrameVOILUTSequence")
    if tables := settings.get("VOILUTSequence"):
        signed = values.numbers.dtype.kind == "i" or values.units(np.zeros(1))[0] < 0
        look_up, white = _table(header, tables[0], signed)
        return lambda numbers: look_up(numbers) / white
    center, width = _number(settings, "WindowCenter"), _number(settings, "WindowWidth")
    if center is None or width is None or not width > 0:
        return values.curve_of(MINMAX)
    function = settings.get("VOILUTFunction")
    if function == "SIGMOID":
        return lambda numbers: 1 / (1 + np.exp(-4 * (numbers - center) / width))
    return window_ramp(center, width, values.whole_steps and function != "LINEAR_EXACT")


def _units(header: Any, signed: bool) -> Curve:
    if header.get("SOPClassUID") in _FLUOROSCOPY:
        return np.asarray
    settings = _for_first_frame(header, "PixelValueTransformationSequence")
    if tables := settings.get("ModalityLUTSequence"):
        return _table(header, tables[0], signed)[0]
    slope = _number(settings, "RescaleSlope") or 1.0
    intercept = _number(settings, "RescaleIntercept") or 0.0
    return lambda numbers: numbers * slope + intercept


def _table(header: Any, item: Any, signed: bool) -> tuple[Curve, int]:
    """A look-up table, and its value for white. pydicom's overflow on some types of input."""
    count, first, bits = item.LUTDescriptor
    count, content = count % 65536 or 65536, item.LUTData
    if signed and first >= 32768:
        first -= 65536
    if isinstance(content, bytes):
        order = "<" if header.original_encoding[1] else ">"
        content = np.frombuffer(content, f"{order}u2")
    words = np.array(content, ndmin=1)
    if len(words) == (count + 1) // 2 < count:  # 8-bit entries come two to a word, low byte first.
        words = words.astype("<u2").view("u1")
    entries = words[:count].astype(float)

    def look_up(numbers: Array) -> Array:
        places = np.rint(np.nan_to_num(numbers) - first).clip(0, len(entries) - 1)
        found: Array = entries[places.astype(np.intp)]
        return found

    used_bits = int(entries.max()).bit_length()
    # Some programs declare the 16 bits of a word, for entries of 12.
    is_declared = bits - 1 <= used_bits <= bits
    return look_up, 2 ** (bits if is_declared else max(used_bits, 8)) - 1


def _padding(header: Any, dtype: np.dtype[Any]) -> tuple[float, float] | None:
    prefix = {"float32": "Float", "float64": "DoubleFloat"}.get(dtype.name, "")
    ends = [_number(header, f"{prefix}PixelPadding{name}") for name in ("Value", "RangeLimit")]
    given = np.array([end for end in ends if end is not None])
    if not len(given):
        return None
    if dtype.kind == "i":  # Many files give a negative number as an unsigned one.
        given[given >= 32768] -= 65536
    return given.min(), given.max()


def _for_first_frame(header: Any, sequence: str) -> Any:
    """An enhanced file keeps its settings for each frame, or for all, in a functional group."""
    for name in _FUNCTIONAL_GROUPS:
        if (groups := header.get(name)) and (items := groups[0].get(sequence)):
            return items[0]
    return header


def _number(settings: Any, keyword: str) -> float | None:
    """The first of its values; None where it is absent or blank."""
    if keyword not in settings or not settings[keyword].VM:
        return None
    element = settings[keyword]
    return float(element.value[0] if element.VM > 1 else element.value)
