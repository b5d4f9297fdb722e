"""The contract between a table format and everything that uses a table.

A reader turns a `TableFile` into a `Sheet`: named columns of text. Every format gives text, so
that ids, types and targets are worked out once, by the same rules. A format with typed cells
writes a number as Python does, a list as JSON, and a missing value as "", and gives each column's
`CellKind`, so that nothing is guessed which the type has settled. `values` does both.
"""

import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from pathlib import PurePath
from typing import Protocol, Self

from pipeprep.model import limits
from pipeprep.model.errors import DataError, Fault
from pipeprep.model.labels import find_column

_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?")
AS_DATAFRAME = (
    "Read it in Python, and give pipeprep.pack a DataFrame with each image's id and labels as "
    "labels=. Or save that as CSV."
)
FRAME = "the DataFrame"
ImagesNamed = Callable[[list[str]], int]  # how many of a job's images some cells name


class NamesDoNotFit(DataError):
    """--names cannot be meant for this table."""


class CellKind(Enum):
    TEXT = auto()
    INTEGER = auto()
    REAL = auto()
    LIST = auto()  # of names or integers
    VECTOR = auto()  # a list of real numbers
    NESTED = auto()  # records, or lists of lists


@dataclass(frozen=True)
class TableFile:
    label: str  # its location, as messages show it
    data: bytes
    text_encoding: str | None = None
    names: tuple[str, ...] = ()  # of its columns, if it has no header
    worksheet: str | None = None
    images_named: ImagesNamed = lambda cells: 0

    @cached_property
    def text(self) -> str:
        """`text_encoding` applies only if the file is not Unicode, as a job may have both kinds."""
        encoding = json.detect_encoding(self.data)  # UTF-8, unless it starts as UTF-16 or 32 does
        try:
            return self._decoded(encoding)
        except DataError:
            if encoding != "utf-8" or not self.text_encoding:
                raise
        return self._decoded(self.text_encoding)

    def _decoded(self, encoding: str) -> str:
        try:
            text = self.data.decode(encoding)
        except UnicodeDecodeError as error:
            lines = error.object[: error.end].decode(encoding, "replace").splitlines()
            raise DataError(
                f"{self.label}, line {len(lines)}: the text is not {encoding.removesuffix('-sig')}",
                [Fault(f"line {len(lines)} starts", ascii(lines[-1][:80]))],
                "Save it as UTF-8, or name its encoding, as in --text-encoding cp1252.",
            ) from None
        if "\0" in text:
            raise DataError(f"{self.label} holds zero bytes, so it is not text; save it as UTF-8")
        # Files joined with `cat` have byte-order marks inside, and DOS ends a file with Ctrl-Z.
        return text.replace("\ufeff", "").rstrip("\x1a")


@dataclass
class Sheet:
    label: str
    columns: dict[str, list[str]]
    lines: Sequence[int]  # where each row is in the file, as its user would count
    row_numbers: str | None  # a column that looks like a pandas index
    delimiter: str  # only where it is not a comma can a table be expected to have decimal commas
    kinds: dict[str, CellKind] = field(default_factory=dict)  # where the format has types
    unit: str = "line"  # what `lines` counts
    id_column: str = ""  # once it is known
    is_list: bool = False  # of ids alone, with no header. It chooses the rows of a job
    invented: list[str] = field(default_factory=list)  # the names that we gave to other columns
    # What a container says of its columns: their classes, in the order of their numbers, and
    # whether each is meant as the target. Its columns give way to those of --labels.
    classes: dict[str, list[str]] = field(default_factory=dict)
    is_target: dict[str, bool] = field(default_factory=dict)
    gives_way: bool = False

    @property
    def ids(self) -> list[str]:
        return self.columns[self.id_column]

    @classmethod
    def from_columns(
        cls,
        label: str,
        header: Sequence[str],
        values: Sequence[list[str]],
        lines: Sequence[int],
        delimiter: str = ",",
    ) -> Self:
        """Checks the size and the names, and drops columns that have neither name nor cells."""
        check_size(label, len(lines), len(header))
        if not lines:
            raise DataError(f"{label} has a header and no rows")
        columns: dict[str, list[str]] = {}
        taken = set()
        row_numbers = None
        for position, (name, cells) in enumerate(zip(header, values, strict=True)):
            if _UNNAMED.fullmatch(name):
                counts_rows = not columns.keys() - {row_numbers} and all(map(str.isdigit, cells))
                if not any(cells) or (counts_rows and row_numbers):
                    continue
                name = f"column_{position + 1}"
                row_numbers = name if counts_rows else row_numbers
            if name.casefold() in taken:
                raise DataError(
                    f"{label} has two columns called {name!r}; rename one",
                    advice="If its first row is no header, name its columns with --names.",
                )
            taken.add(name.casefold())
            columns[name] = cells
        return cls(label, columns, lines, row_numbers, delimiter)

    def is_submission(self, targets: Iterable[str] = ()) -> bool:
        """A DataFrame has no name to tell by, but a sample gives all its ids the same `targets`."""
        if self.label != FRAME:
            return "submission" in PurePath(self.label).name.lower()
        varying = [name for name, cells in self.columns.items() if len(set(cells)) > 1]
        constant = self.columns.keys() - varying
        return len(varying) == 1 and any(find_column(name, constant) for name in targets)


class Reader(Protocol):
    """One table format: a module with these two functions, which imports its library in `read`."""

    def claims(self, file: TableFile) -> bool:
        """Whether the file's name or first bytes say that it is of this format."""

    def read(self, file: TableFile) -> Sheet:
        """Raises DataError, with the file and the line, for what cannot be trusted."""


def check_size(label: str, rows: int, columns: int) -> None:
    """A reader calls this as soon as it can, before the memory is spent."""
    if columns > limits.TABLE_COLUMNS:
        raise DataError(f"{label} is past the limit of {limits.TABLE_COLUMNS:,} columns")
    if rows * columns > limits.TABLE_CELLS:
        raise DataError(f"{label} is past the limit of {limits.TABLE_CELLS:,} cells")


def filled_lines(text: str) -> list[tuple[int, str]]:
    """Each line that is not blank, stripped, with its number."""
    lines = map(str.strip, io.StringIO(text, newline=None))
    return [(number, line) for number, line in enumerate(lines, 1) if line]
