"""A job's tables, read together. Research sets spread one table over several lists."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

from pipeprep.config.option import Frame
from pipeprep.imaging.registry import IMAGE_SUFFIXES, split_suffix
from pipeprep.tables.column_roles import is_bookkeeping
from pipeprep.tables.readers import read_sheet
from pipeprep.tables.readers.contract import ImagesNamed, NamesDoNotFit, Sheet


def read_sheets(
    locations: Sequence[str | Frame],
    text_encoding: str | None,
    names: tuple[str, ...],
    images_named: ImagesNamed,
) -> list[Sheet]:
    """`names` are for those of the tables that have no header, and as many columns."""
    sheets, misfits = [], []
    for location in locations:
        try:
            sheets.append(read_sheet(location, text_encoding, names, images_named))
        except NamesDoNotFit as error:
            misfits.append(error)
            if len(misfits) == len(locations):
                raise misfits[0] from None
            sheets.append(read_sheet(location, text_encoding, (), images_named))
    sheets = [_with_ids_apart(sheet, images_named) for sheet in sheets]
    for index in [sheet for sheet in sheets if sheet.is_list and sheet.row_numbers]:
        sheets = [_with_paths(sheet, index) for sheet in sheets]
    beside = [sheet for sheet in sheets if _is_beside_another(sheet, sheets)]
    return [_named_by_file(one, len(beside) > 1) if one in beside else one for one in sheets]


def only_chooses(sheet: Sheet) -> bool:
    """Whether it says no more than which images there are, and perhaps the split of each."""
    is_split = len(sheet.invented) == 1 and is_bookkeeping(sheet.invented[0])
    return (sheet.is_list or len(sheet.columns) == 1 or is_split) and not sheet.is_submission()


def _with_ids_apart(sheet: Sheet, images_named: ImagesNamed) -> Sheet:
    """A first column `Image_Label`, with cells such as `a.jpg_Fish`, is two columns."""
    (name, cells), *others = sheet.columns.items()
    halves = name.split("_")
    if len(set(halves) - {"", *sheet.columns}) != 2 or len(halves) != 2:
        return sheet
    if not all(split_suffix(cell.rpartition("_")[0])[1] in IMAGE_SUFFIXES for cell in cells):
        return sheet
    ids, values = ([cell.rpartition("_")[k] for cell in cells] for k in (0, 2))
    if images_named(cells) or not images_named(ids):
        return sheet
    return replace(sheet, columns={halves[0]: ids, halves[1]: values} | dict(others))


def _with_paths(sheet: Sheet, index: Sheet) -> Sheet:
    """Where `index` has lines of `1 bird.jpg`, the other lists name that image by its number."""
    path_of = dict(zip(*index.columns.values(), strict=True))
    (_, numbers), *others = sheet.columns.items()
    if not sheet.invented or "id" not in sheet.columns or not path_of.keys() >= set(numbers):
        return sheet
    values = dict(zip(sheet.invented, (cells for _, cells in others), strict=False))
    return replace(sheet, columns={"path": [path_of[number] for number in numbers]} | values)


def _is_beside_another(sheet: Sheet, sheets: list[Sheet]) -> bool:
    """Whether it has one unnamed value for each of another table's ids."""
    if sheet.invented != ["label"]:
        return False
    ids = set(sheet.columns.get("path") or sheet.columns["id"])
    columns = (cells for other in sheets if other is not sheet for cells in other.columns.values())
    return any(len(cells) == len(ids) and ids == set(cells) for cells in columns)


def _named_by_file(sheet: Sheet, is_one_of_several: bool) -> Sheet:
    """Only one column can be the `label`, and that of `train_test_split.txt` is the `split`."""
    stem = PurePath(sheet.label).name.partition(".")[0]
    name = re.split(r"[\W_]", stem)[-1]
    if not is_bookkeeping(name):
        name = stem if is_one_of_several else "label"
    columns = {name if own == "label" else own: cells for own, cells in sheet.columns.items()}
    return replace(sheet, columns=columns, invented=[name])
