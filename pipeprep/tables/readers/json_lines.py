"""JSON with an object for each row, in a list or on a line each. A key that it lacks is blank."""

import json
import re
from contextlib import suppress
from typing import Any

from pipeprep.model.errors import DataError
from pipeprep.model.wording import listed
from pipeprep.tables.readers.contract import (
    AS_DATAFRAME,
    Sheet,
    TableFile,
    check_size,
    filled_lines,
)
from pipeprep.tables.readers.values import typed_sheet

_SUFFIXES = (".jsonl", ".ndjson")
_ADVICE = "Write one object on each line, as to_json(orient='records', lines=True) does."


def claims(file: TableFile) -> bool:
    if file.label.lower().removesuffix(".gz").endswith(_SUFFIXES):
        return bool(file.text.strip())
    return re.match(r'\s*(\[\s*)?[\[{]\s*"', file.text) is not None


def read(file: TableFile) -> Sheet:
    if not file.label.lower().removesuffix(".gz").endswith(_SUFFIXES):
        with suppress(ValueError, RecursionError):  # Then it is JSON Lines, or damaged.
            return _sheet(file, _listed_rows(json.loads(file.text), file.label), "item")
    rows = {}
    for number, line in filled_lines(file.text):
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "it is too long or too deeply nested")
            raise DataError(f"{file.label}, line {number}: {cause}", advice=_ADVICE) from None
        if not isinstance(row, dict):
            raise DataError(f"{file.label}, line {number} is not a JSON object", advice=_ADVICE)
        rows[number] = row
    return _sheet(file, rows, "line")


def _listed_rows(value: Any, label: str) -> dict[int, dict[str, Any]]:
    if isinstance(value, list) and all(isinstance(row, dict) for row in value):
        return dict(enumerate(value, 1))
    keys = f" (its keys are {listed(value, 5)})" if isinstance(value, dict) else ""
    raise DataError(f"{label} is nested JSON{keys}, and not a table", advice=AS_DATAFRAME)


def _sheet(file: TableFile, rows: dict[int, dict[str, Any]], unit: str) -> Sheet:
    header = list(dict.fromkeys(name for row in rows.values() for name in row))
    check_size(file.label, len(rows), len(header))
    columns = [[row.get(name) for row in rows.values()] for name in header]
    return typed_sheet(file.label, header, columns, list(rows), unit)
