"""An xlsx workbook, by openpyxl: the values that its one worksheet shows, or the one named."""

import io
import re
import warnings
from bisect import bisect_left, bisect_right
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, time
from operator import itemgetter
from typing import Any

from pipeprep.model.errors import DataError, PipeprepError, UsageError, require
from pipeprep.model.wording import listed, printable
from pipeprep.tables.readers.contract import Sheet, TableFile, check_size
from pipeprep.tables.readers.headers import split_header, text_sheet
from pipeprep.tables.readers.values import cell_text

Rows = list[tuple[int, list[Any]]]  # the values of each row that is not blank, with its number
_WITH_THOUSANDS_POINT = re.compile(r"\s*[-+]?[1-9][0-9]{0,2}\.[0-9]{3}\s*")
# openpyxl's read-only mode shows merged cells and formulas that were never calculated as blanks,
# and its other mode keeps an object for every cell. So both are looked for in the sheet's XML.
_MERGED = re.compile(rb'[<:]mergeCell ref="([A-Z]+)([0-9]+):[A-Z]+([0-9]+)"')
_FORMULA = rb'<c r="(\w+)"(?: s="[0-9]+")?(?: t="n")?>(?:<f(?: [^>]*)?>[^<]*</f>|<f [^>]*/>)'
_WITHOUT_VALUE = re.compile(_FORMULA + rb"(?:<v ?/>|<v></v>)?</c>")
# XlsxWriter saves 0 for every formula, and marks the workbook as one to be calculated when opened.
_WITHOUT_VALUE_OR_ZERO = re.compile(_FORMULA + rb"(?:<v ?/>|<v>0?</v>)?</c>")
_TO_BE_CALCULATED = b'fullCalcOnLoad="1"'


class _Padded(str):
    """A whole number whose cell has a format such as 0000."""

    width = 0


def claims(file: TableFile) -> bool:
    return file.data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0"))  # The second is the older xls.


def read(file: TableFile) -> Sheet:
    if b"xl/workbook" not in file.data:
        raise DataError(
            f"{file.label} is an archive, or a workbook that is not xlsx",
            advice="Save it as xlsx or CSV. A table in a zip is named as in data.zip/train.csv.",
        )
    values = _only_worksheet(file)
    header, body = split_header(((line, list(map(_shown, row))) for line, row in values), file)
    rows = [(line, row) for line, row in body if row != header]
    width = max([len(header), *(len(row) for _, row in rows)])
    check_size(file.label, len(rows), width)
    header += [""] * (width - len(header))
    columns = [[row[k] if k < len(row) else "" for _, row in rows] for k in range(width)]
    _restore_zeros(columns, file)
    sheet = text_sheet(file, header, columns, [line for line, _ in rows])
    # A cell that holds 12.000 as text may mean twelve thousand, if other cells have decimal commas.
    texts = (value for _, row in values for value in row if isinstance(value, str))
    delimiter = "" if any(map(_WITH_THOUSANDS_POINT.fullmatch, texts)) else ","
    return replace(sheet, unit="row", delimiter=delimiter)


def _restore_zeros(columns: list[list[str]], file: TableFile) -> None:
    """A column that shows 7 as 0007 is read so, if it then names more images than any other."""
    for cells in columns:
        if _Padded in map(type, cells):
            shown = [one.zfill(one.width) if isinstance(one, _Padded) else one for one in cells]
            if file.images_named(shown) > max(map(file.images_named, columns)):
                cells[:] = shown


def _only_worksheet(file: TableFile) -> Rows:
    openpyxl = require("openpyxl", "tables", f"reading {file.label}")
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about styles that it drops.
            # This is what `load_workbook` runs. It also knows where each sheet's XML lies.
            data = io.BytesIO(file.data)
            reader = openpyxl.reader.excel.ExcelReader(data, read_only=True, data_only=True)
            reader.read()
            found = {
                sheet.title: _completed(_rows(sheet, file.label), reader, sheet.title, file.label)
                for sheet in reader.wb.worksheets
                if sheet.title == file.worksheet
                or (not file.worksheet and sheet.sheet_state == "visible")
            }
    except (PipeprepError, MemoryError):
        raise
    except Exception as error:  # Damage surfaces as almost any exception.
        raise DataError(f"{file.label} is a damaged workbook: {printable(str(error))}") from None
    if file.worksheet and not found:
        raise UsageError(
            f"{file.label} does not exist; the sheets are {listed(reader.wb.sheetnames)}"
        )
    filled = [title for title, rows in found.items() if rows]
    if len(filled) > 1:
        longest = max(filled, key=lambda title: len(found[title]))
        raise DataError(
            f"{file.label} has several sheets: {listed(filled)}",
            advice=f"Say which, as in --labels '{file.label}/{printable(longest)}'.",
        )
    return found[filled[0]] if filled else []


def _rows(sheet: Any, label: str) -> Rows:
    sheet.reset_dimensions()  # Some programs record too few rows, and the rest would be lost.
    rows = []
    for line, cells in enumerate(sheet.iter_rows(), 1):
        row = list(map(_value, cells))
        while row and not _shown(row[-1]):
            row.pop()
        if row:
            rows.append((line, row))
            check_size(label, len(rows), len(row))
    return rows


def _value(cell: Any) -> Any:
    with suppress(IndexError):  # Some programs name a style that they never wrote.
        if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
            number = _Padded(cell.value)
            number.width = len(cell.number_format)
            return number
    return cell.value


def _completed(rows: Rows, reader: Any, title: str, label: str) -> Rows:
    """The rows with their merged cells filled in. Stops at a formula that has no value."""
    paths = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
    xml = reader.archive.read(paths[title])
    zeros_are_stale = _TO_BE_CALCULATED in reader.archive.read(reader.parser.workbook_part_name)
    uncalculated = _WITHOUT_VALUE_OR_ZERO if zeros_are_stale else _WITHOUT_VALUE
    if formula := uncalculated.search(xml):
        raise DataError(
            f"{label}: the formula in {formula[1].decode()} has never been calculated",
            advice="Open the workbook in a spreadsheet program, and save it.",
        )
    for letters, top, bottom in _MERGED.findall(xml):
        _fill_down(rows, letters.decode(), int(top), int(bottom))
    return rows


def _fill_down(rows: Rows, letters: str, top: int, bottom: int) -> None:
    """A cell that is merged down several rows, such as their patient, holds for each of them."""
    column = require("openpyxl.utils", "tables", "xlsx").column_index_from_string(letters) - 1
    line = itemgetter(0)
    covered = rows[bisect_left(rows, top, key=line) : bisect_right(rows, bottom, key=line)]
    if covered and covered[0][0] == top and column < len(covered[0][1]):
        for _, row in covered[1:]:
            row += [""] * (column + 1 - len(row))
            row[column] = covered[0][1][column]


def _shown(value: Any) -> str:
    """A workbook has no type for a date without a time."""
    if isinstance(value, _Padded):
        return value
    is_date = isinstance(value, datetime) and value.time() == time()
    return cell_text(value.date() if is_date else value)
