"""Columns that say where an image comes from, or which split it is in."""

import re

from pipeprep.tables.targets.folder_roles import patients_among

# These match a name in small letters, with nothing between its words.
_NUMBERED = "(id|(instance)?uid|no|num|number|index)"
_PERSON = "(patient|participant)"
_ORIGIN = "(study|subject|series|case|exam|scan|slide|lesion|video)"
_BOOKKEEPING = re.compile(
    rf"({_PERSON}|study)(name)?|({_PERSON}|{_ORIGIN}|sop){_NUMBERED}"
    rf"|(cv|k|data|dataset)?(fold|split|partition)(s|{_NUMBERED})?"
    r"|is(train|training|val|valid|validation|test)(image)?"
)
_ANYONE = f"({_PERSON}|subject|subj|person|donor|pat|pt)"
_PATIENT = re.compile(
    rf"{_ANYONE}({_NUMBERED}|name|code|key|nbr|nr|identifier|uuid|guid|hash|ref)|id{_ANYONE}"
    rf"|{_PERSON}|pid|mrn|video|accession{_NUMBERED}|.*({_PERSON}|{_ORIGIN}|person|subj){_NUMBERED}s?"
)
_MOST_KINDS = 7


def is_bookkeeping(name: str) -> bool:
    return _BOOKKEEPING.fullmatch(_squeezed(name)) is not None


def holds_patients(name: str, values: list[str]) -> bool:
    """Whether a column tells patients apart, or their studies, by its name or its values."""
    if _PATIENT.fullmatch(_squeezed(name)):
        return len(values) > 1
    # A `subject` may also be history, and a `lesion` present or absent.
    if re.fullmatch(f"{_ORIGIN}|subj|patients", _squeezed(name)):
        return len(values) > 2 and all(re.search("[0-9]", value) for value in values)
    return len(values) > _MOST_KINDS and bool(patients_among(values, hold_dicom=False))


def _squeezed(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
