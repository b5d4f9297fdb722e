"""Columns that say where an image comes from, or which split it is in."""

import re

from pipeprep.tables import words
from pipeprep.tables.targets.folder_roles import patients_among

_MOST_KINDS = 7


def is_bookkeeping(name: str) -> bool:
    return words.BOOKKEEPING_COLUMN.fullmatch(_squeezed(name)) is not None


def holds_patients(name: str, values: list[str]) -> bool:
    """Whether a column tells patients apart, or their studies, by its name or its values."""
    if words.PATIENT_COLUMN.fullmatch(_squeezed(name)):
        return len(values) > 1
    # A `subject` may also be history, and a `lesion` present or absent.
    if words.ORIGIN_COLUMN.fullmatch(_squeezed(name)):
        return len(values) > 2 and all(re.search("[0-9]", value) for value in values)
    return len(values) > _MOST_KINDS and bool(patients_among(values, hold_dicom=False))


def _squeezed(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
