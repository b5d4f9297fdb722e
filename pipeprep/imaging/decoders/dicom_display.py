"""What a grey DICOM image's numbers stand for, and the shades that a viewer gives them.

In the standard's order: the modality table or rescale gives real units, such as Hounsfield's; the
VOI table or window gives shades; and MONOCHROME1 inverts those.
"""

from typing import Any

import numpy as np

from pipeprep.imaging.values import Curve, Values, window_ramp
from pipeprep.model.arrays import Array
from pipeprep.model.recipe import MINMAX

_FUNCTIONAL_GROUPS = ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence")


def gray_values(header: Any, numbers: Array) -> Values:
    inverted = (
        header.PhotometricInterpretation == "MONOCHROME1"
        or header.get("PresentationLUTShape") == "INVERSE"
    )
    return Values(
        numbers,
        units=_units(header, signed=numbers.dtype.kind == "i"),
        blank=_padding(header, numbers.dtype),
        inverted=inverted,
        whole_steps=numbers.dtype.kind != "f",
    )


def curve(header: Any, values: Values) -> Curve:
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
        content = np.frombuffer(content, f"{order}u2" if len(content) >= 2 * count else "u1", count)
    entries = np.array(content, float, ndmin=1)

    def look_up(numbers: Array) -> Array:
        places = np.rint(np.nan_to_num(numbers) - first).clip(0, len(entries) - 1)
        found: Array = entries[places.astype(np.intp)]
        return found

    return look_up, 2 ** max(bits, int(entries.max()).bit_length()) - 1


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
