"""A target's type where its cells have one reading, and the doubts where they have two.

Each check looks at the distinct cells, and gives a `Doubt` or None. None of them changes a cell.
"""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from math import inf

from pipeprep.model import limits
from pipeprep.model.arrays import is_text
from pipeprep.model.errors import DataError, Fault
from pipeprep.tables.merge import Table
from pipeprep.tables.readers.contract import CellKind
from pipeprep.tables.spelling import (
    INTEGER,
    MISSING_NUMBERS,
    composed,
    is_missing_marker,
    means_unknown,
    number_and_unit,
    plain,
    sharing,
)
from pipeprep.tables.targets.list_cells import (
    SPACES,
    classes_in,
    combined_cells,
    holds_numbers,
    inside_brackets,
    quoted_items,
    separator_of,
)

_LISTED_INTEGERS = re.compile(r"[0-9]{1,18}(\s+[0-9]{1,18})*|[0-9]{1,18}(\s*\|\s*[0-9]{1,18})*")
# A cell with a comma that must be one number: it has a sign, grouped thousands, a zero after the
# comma, or the same digits on both sides. No list of classes has these.
_ONE_NUMBER = re.compile(r".*[^0-9].*,.*|[0-9]+,0[0-9]+|([0-9]+),\1")
_FEWEST_ROWS = 30  # In a smaller table, classes have no room to repeat.
_ONE_CLASS = "--target-type class if each cell is one class, as written"
_CLASSES = "--target-type multi-label (or --multi-label) if each cell lists classes"
_VECTOR = "--target-type vector if each cell is a row of numbers to learn"
_COLUMNS = "--names with a name for each column, if each number is a column of its own"
_REAL = "--target-type real if each cell is a quantity"
_TAGS_AS_WRITTEN = "--target-type multi-label to take each class as written"
_SPELLINGS = "one class spelt in several ways?"
_NUMBER = re.compile(r"[-+]?[0-9]+([.,][0-9]+)?")
_NUMBER_AND_MORE = re.compile(r"[-+]?[0-9]*\.?[0-9]+\s*[,;\t].*[0-9].*")  # 0.5,2024-01-31
_MISTYPED_NUMBER = re.compile(r"[0-9OoIl]+|[`'][0-9]+|[0-9]+[.,`'?*]")
_GRADE = re.compile(r"(?i)[0-9]+([+a-e]|-[0-9]+)|[<>≤≥]=? ?[0-9]+")  # 3+, 4a, 5-9, >10
_YES = frozenset(["true", "yes", "y", "1", "1.0"])
_NO = frozenset(["false", "no", "n", "0", "0.0"])
_MOST_GRADES = 20
_FEWEST_LETTERS = 10
_MEASURES = re.compile(r"(?i).*[%$€£¥°].*|[mkµ]?g|[cmkµ]?m|ml|lbs?|y|yrs?|years?|months?|days?")


@dataclass(frozen=True)
class Doubt:
    problem: str
    cells: list[str]  # the cells that show the problem
    ways_out: tuple[str, ...] = (_ONE_CLASS,)
    correction: str = "Correct them"  # what to do if none of the ways out is right


def infer_type(table: Table, name: str) -> str:
    """`class`, `real` or `multi-label`, from the whole column. Stops where there is a doubt."""
    uses: Counter[str] = Counter()
    for cell, count in Counter(table.columns[name]).items():
        uses[composed(cell)] += count
    del uses[""]
    kind, doubt = _reading(table, name, uses)
    doubt = doubt or _class_count(kind, uses)
    if doubt is None:
        return kind
    ways_out = doubt.ways_out
    if _VECTOR in ways_out and any(name in sheet.invented for sheet in table.sheets):
        ways_out += (_COLUMNS,)
    raise DataError(
        f"the target column {name!r} is unclear: {doubt.problem}",
        _rows_that_show(table, name, doubt.cells),
        "\n".join([f"{doubt.correction}, or add", *(f"  {way}" for way in ways_out)]),
    )


def _reading(table: Table, name: str, uses: Counter[str]) -> tuple[str, Doubt | None]:
    cells = [cell for cell in uses if cell not in MISSING_NUMBERS]
    if table.kinds.get(name) is CellKind.VECTOR:
        return "vector", None
    if table.kinds.get(name) is CellKind.LIST:
        items = {cell: classes_in(cell, ",") for cell in cells}
        return "multi-label", doubt_about_typed_lists(items) or _doubt_in_tags(cells)
    try:
        are_numbers = not is_text(table.typed(name))
    except DataError as error:  # 1,234: a thousand, or a fraction?
        error.advice += " If they are classes, add --target-type class or multi-label."
        raise
    if are_numbers and any(re.search("[.,eE]|inf", cell) for cell in cells):
        return "real", doubt_about_reals(uses, _commas_are_decimal(table, name, cells))
    if are_numbers:
        return "class", None
    # -1 is how some tables say that a row has no runs.
    listing = [cell for cell in cells if cell != "-1"]
    if all(map(_LISTED_INTEGERS.fullmatch, listing)) and not all(map(str.isdigit, listing)):
        lists = {cell: list(map(int, cell.replace("|", " ").split())) for cell in listing}
        doubt = doubt_about_number_lists(lists)
        if doubt or len(listing) == len(cells):
            return "multi-label", doubt
    if _are_lists_of_names(cells):
        return "multi-label", _doubt_in_tags(cells)
    text = [cell for cell in cells if not is_missing_marker(cell)]
    doubt = _lists(text) or _quantities(text) or doubt_about_names(uses)
    return "class", doubt or _combinations(text) or _joined_values(text)


def _class_count(kind: str, uses: Counter[str]) -> Doubt | None:
    """Classes repeat. What hardly ever does is more likely a quantity, a caption or a name."""
    cells = [cell for cell in uses if cell not in MISSING_NUMBERS]
    rows = sum(uses[cell] for cell in cells)
    if kind not in ("class", "multi-label") or rows < _FEWEST_ROWS:
        return None
    if all(map(INTEGER.fullmatch, cells)) and not all(
        0 <= int(cell) < limits.NUMBERED_CLASSES for cell in cells
    ):
        return None  # Such integers are kept as they are, with no list of classes.
    separator = separator_of(cells) if kind == "multi-label" else None
    classes: Counter[str] = Counter()
    for cell in cells:
        for name in classes_in(cell, separator) if separator else [cell]:
            classes[name] += uses[cell]
    numbers = {name.lstrip("0") or "0" for name in classes}
    if 4 * len(classes) <= 3 * classes.total() or numbers == set(map(str, range(len(classes)))):
        return None
    return Doubt(
        f"it has nearly a class for each row, {len(classes):,} in all",
        cells,
        (_REAL, _ONE_CLASS) if all(map(_NUMBER.fullmatch, cells)) else (_ONE_CLASS, _CLASSES),
        "Name another --target, add --no-target",
    )


def _doubt_in_tags(cells: list[str]) -> Doubt | None:
    separator = separator_of(cells)
    tags = {cell: classes_in(cell, separator) for cell in cells}
    odd = set(_spelt_alike({tag for found in tags.values() for tag in found}))
    showing = [cell for cell in cells if odd.intersection(tags[cell])]
    return Doubt(_SPELLINGS, showing, (_TAGS_AS_WRITTEN,)) if odd else None


def _are_lists_of_names(cells: list[str]) -> bool:
    if any("|" in cell for cell in cells):
        # `0.1|0.9` is more likely a vector.
        return not all(map(holds_numbers, cells))
    lists = list(map(quoted_items, cells))
    return None not in lists and any(len(items or ()) > 1 for items in lists)


def _commas_are_decimal(table: Table, name: str, cells: list[str]) -> bool:
    """`1,2` is as likely two classes as a number, unless the table shows that it writes them so."""
    marks = table.marks.get(name, [])
    if any(one.semicolons or one.comma_columns - {name.casefold()} for one in marks):
        return True
    return any(one.comma_columns for one in marks) and any(map(_ONE_NUMBER.fullmatch, cells))


def _rows_that_show(table: Table, name: str, cells: list[str]) -> list[Fault]:
    """The first row of each cell comes first, so that a short message shows every spelling."""
    rows: dict[str, list[int]] = {cell: [] for cell in cells}
    for row, cell in enumerate(table.columns[name]):
        if (found := rows.get(composed(cell))) is not None:
            found.append(row)
    firsts = [found[0] for found in rows.values()]
    others = sorted(row for found in rows.values() for row in found[1:])
    return [table.fault(row, name) for row in firsts + others]


def doubt_about_names(uses: Counter[str]) -> Doubt | None:
    """For class names, from cells or folders, with the number of rows that each has."""
    # Where `+` or `=` is a class, so are `-` and `?`.
    symbols = {"-", "?"} if {"+", "=", "!"}.intersection(uses) else set()
    if markers := [name for name in uses if is_missing_marker(name) and name not in symbols]:
        return Doubt("a class, or a missing label?", markers, correction="Fill them in")
    if answers := _yes_and_no(uses):
        return Doubt(_SPELLINGS, answers)
    alike = _spelt_alike(uses)
    return _text_among_numbers(uses) or (Doubt(_SPELLINGS, alike) if alike else None)


def _yes_and_no(names: Collection[str]) -> list[str]:
    """`TRUE` beside `1`, where there is at most one class besides yes and no."""
    answers = [name for name in names if name.lower() in _YES or name.lower() in _NO]
    alike = sharing(answers, lambda name: name.lower() in _YES)
    return alike if len(names) - len(answers) <= 1 else []


def _spelt_alike(names: Collection[str]) -> list[str]:
    alike = sharing(names, _bare_spelling)
    # Where many letters come in both cases, the classes are an alphabet.
    letters = {bare for bare in map(_bare_spelling, alike) if len(bare) == 1 and bare.isalpha()}
    if len(letters) >= _FEWEST_LETTERS:
        alike = [name for name in alike if _bare_spelling(name) not in letters]
    return alike


def _bare_spelling(name: str) -> str:
    """Without case, spacing and stray punctuation. Signs stay: A+ is not A-, nor 1-2 twelve."""
    text = re.sub(r"(?<=[^\W\d_])[\s_-]+(?=\w)", "", plain(name).strip(" .,;:!?'\"`*_"))
    return (text.lstrip("0") or "0") if text.isdigit() else text or name


def _text_among_numbers(uses: Counter[str]) -> Doubt | None:
    """One stray word would make text of every number, and so renumber the classes."""
    words = [cell for cell in uses if not all(map(_NUMBER.fullmatch, cell.split()))]
    numbers = uses.keys() - set(words)
    if not words or not numbers:
        return None
    total = uses.total()
    mistyped = list(filter(_MISTYPED_NUMBER.fullmatch, words))
    rare = 10 * sum(uses[word] for word in words) < total
    if len(numbers) < len(words) and not rare and mistyped != words:
        return None

    def is_common(word: str) -> bool:
        enough = total / 100 if _GRADE.fullmatch(word) else total / len(uses) / 2
        return uses[word] >= max(2, enough)

    # Beside a short scale, a common word is a class that someone chose: `3+`, `ungradable`.
    is_scale = len(numbers) <= _MOST_GRADES and all(cell.lstrip("-").isdigit() for cell in numbers)
    if is_scale and any(
        is_common(word) and not _MISTYPED_NUMBER.fullmatch(word) and not means_unknown(word)
        for word in words
    ):
        words = [word for word in mistyped if not is_common(word)]
    return Doubt("text in a target that is otherwise numbers", words) if words else None


def _quantities(cells: list[str]) -> Doubt | None:
    parts = [found for found in map(number_and_unit, cells) if found]
    if not parts or 2 * len(parts) <= len(cells):
        return None
    units = {unit for _, unit in parts} - {""}
    fractions = any(re.search("[.,][0-9]", number) for number, _ in parts)
    if any(map(_MEASURES.fullmatch, units)) or (fractions and len(units) == 1):
        real = _REAL + (" (35% is 0.35)" if "%" in units else "")
        with_units = [cell for cell in cells if not _NUMBER.fullmatch(cell)]
        return Doubt("numbers with a unit", with_units, (real, _ONE_CLASS))
    if fractions and not units and len(parts) == len(cells):
        return Doubt("numbers, or codes?", cells, (_REAL, _ONE_CLASS))
    return None


def _lists(cells: list[str]) -> Doubt | None:
    numeric = list(filter(holds_numbers, cells))
    several = [cell for cell in numeric if inside_brackets(cell) or re.search(r"[\s,;|]", cell)]
    if several and 2 * len(numeric) > len(cells):
        return Doubt("several numbers in a cell", several, (_VECTOR, _CLASSES, _ONE_CLASS))
    bracketed = [cell for cell in cells if inside_brackets(cell) is not None]
    if any(map(quoted_items, bracketed)) or 2 * len(bracketed) > len(cells):
        return Doubt("lists in brackets", bracketed, (_CLASSES, _ONE_CLASS))
    return None


def _combinations(cells: list[str]) -> Doubt | None:
    if found := combined_cells(cells, r"\s*[,;+/&]\s*"):
        if not any(re.search("[,;]", cell) for cell in found):
            # --multi-label does not split at these marks, since `C++` and `b/w` are single tags.
            correction = "If a cell lists several classes, put | between them"
            return Doubt("one class, or several?", found, correction=correction)
    else:
        found = combined_cells(cells, SPACES)
    return Doubt("one class, or several?", found, (_CLASSES, _ONE_CLASS)) if found else None


def _joined_values(cells: list[str]) -> Doubt | None:
    joined = list(filter(_NUMBER_AND_MORE.fullmatch, cells))
    if 2 * len(joined) <= len(cells):
        return None
    return Doubt("a number and more in a cell", joined, correction="Give each value its own column")


def doubt_about_reals(cells: Collection[str], commas_are_decimal: bool) -> Doubt | None:
    if not commas_are_decimal:
        pairs = [cell for cell in cells if re.fullmatch(r"[0-9]+,(0|[1-9][0-9]*)", cell)]
        if pairs:
            return Doubt("one number, or two classes?", pairs, (_REAL, _CLASSES, _VECTOR))
    # 2 and 2.0 are how two programs write one number, but none writes both 250.1 and 250.10.
    padded = [
        cell for cell in cells if cell.endswith("0") and re.fullmatch(r"[0-9]+\.[0-9]+", cell)
    ]
    twins = {cell.rstrip("0") for cell in padded}.intersection(cells)
    short = [cell for cell in twins if not cell.endswith(".")]
    if codes := sharing([*sorted(short), *padded], Decimal):
        return Doubt("equal as numbers, but different as codes", codes, (_REAL, _ONE_CLASS))
    return None


def doubt_about_number_lists(lists: dict[str, list[int]]) -> Doubt | None:
    """For cells such as `16 0`, before they are taken for lists of classes."""
    several = [cell for cell, numbers in lists.items() if len(numbers) > 1]
    lengths = set(map(len, lists.values()))
    largest = max(map(max, lists.values()))
    if all(re.fullmatch(r"[1-9][0-9]{0,2}( [0-9]{3})+", cell) for cell in several):
        return Doubt("one number or a list of classes?", several, (_REAL, _CLASSES))
    if _have_a_class_in_common(list(lists.values())):
        return None
    if all(length % 2 == 0 for length in lengths) and (
        largest >= 100 or (max(lengths) > 2 and all(map(_are_runs, lists.values())))
    ):
        correction = "If they are masks, use --rle. Or name another --target, add --no-target"
        return Doubt(
            "run-length masks, places or classes?", several, (_CLASSES, _VECTOR), correction
        )
    if repeats := [cell for cell in several if len(set(lists[cell])) < len(lists[cell])]:
        return Doubt("a list of classes would not repeat one", repeats, (_VECTOR, _CLASSES))
    # A few short lists may be equally long by chance.
    if len(lengths) == 1 and (not 1 < largest < 100 or len(lists) > 4 or max(lengths) > 3):
        return Doubt("every cell has as many numbers", several, (_VECTOR, _CLASSES))
    return None


def _have_a_class_in_common(lists: list[list[int]]) -> bool:
    """Whether they are sorted sets that share a number, as neither runs nor vectors would be."""
    return (
        len(lists) > 4
        and any(numbers[0] == 0 for numbers in lists)
        and all(numbers == sorted(set(numbers)) for numbers in lists)
        and bool(set.intersection(*map(set, lists)) - {0})
    )


def doubt_about_typed_lists(lists: dict[str, list[str]]) -> Doubt | None:
    """Lists are classes, unless they are equally long and could be a one-hot or a box."""
    lengths = set(map(len, lists.values()))
    items = {item for found in lists.values() for item in found}
    if len(lengths) > 1 or max(lengths) < 2 or not all(map(holds_numbers, lists)):
        return None
    repeats = any(len(set(found)) < len(found) for found in lists.values())
    are_small = all(item.isdigit() and len(item) < 3 for item in items)
    if repeats or items <= {"0", "1"} or not are_small:
        return Doubt("every cell has as many numbers", list(lists), (_VECTOR, _CLASSES))
    return None


def _are_runs(numbers: list[int]) -> bool:
    """Pairs of start and length, each ending before the next starts."""
    runs = zip(numbers[::2], numbers[1::2], [*numbers[2::2], inf], strict=True)
    return all(start < start + length <= following for start, length, following in runs)
