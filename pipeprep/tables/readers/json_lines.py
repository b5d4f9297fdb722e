"""JSON Lines: an object for each row. A key that a row lacks is blank there."""

import json
import re

from pipeprep.model.errors import DataError
from pipeprep.tables.readers.contract import Sheet, TableFile, check_size, filled_lines
from pipeprep.tables.readers.values import typed_sheet

_ADVICE = "Write one object on each line, as to_json(orient='records', lines=True) does."


def claims(file: TableFile) -> bool:
    if file.label.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson")):
        return bool(file.text.strip())
    return re.match(r'\s*(\[\s*)?\{\s*"', file.text) is not None


def read(file: TableFile) -> Sheet:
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
    header = list(dict.fromkeys(name for row in rows.values() for name in row))
    check_size(file.label, len(rows), len(header))
    columns = [[row.get(name) for row in rows.values()] for name in header]
    return typed_sheet(file.label, header, columns, list(rows), "line")
