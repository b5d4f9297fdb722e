"""The files that say what a mask's values mean: those of --mask-colors and --mask-map."""

import re
from collections.abc import Iterator, Sequence

from pipeprep.config.pixel_options import pairs_in
from pipeprep.files import urls
from pipeprep.files.locations import read_file
from pipeprep.model import limits
from pipeprep.model.errors import DataError, UsageError
from pipeprep.model.wording import printable
from pipeprep.tables.readers.contract import TableFile

Pairs = tuple[tuple[int, int], ...]  # each an old value and a new one
_COLOR_LINE = re.compile(r"([0-9]{1,3})[\s,]+([0-9]{1,3})[\s,]+([0-9]{1,3})(?:[\s,]+(.*))?")


def read_colors(location: str, text_encoding: str | None) -> tuple[list[list[int]], list[str]]:
    """The colours and the names of a --mask-colors file."""
    label = printable(urls.redacted(location))
    names: dict[tuple[int, ...], str] = {}
    for number, line in _lines(location, label, text_encoding):
        found = _COLOR_LINE.fullmatch(line.strip())
        color = tuple(map(int, found.groups()[:3])) if found else ()
        if not found or max(color) > 255 or color in names:
            raise DataError(
                f"{label}, line {number}: {line[:60]!r} is not a new colour",
                advice="Write each class once, as `R G B name`, with numbers from 0 to 255.",
            )
        names[color] = found[4] or ""
    if not 0 < len(names) <= 65536:
        raise DataError(f"{label} has {len(names):,} colours; --mask-colors takes 1 to 65,536")
    return list(map(list, names)), list(names.values())


def read_pairs(given: Sequence[str], text_encoding: str | None) -> Pairs:
    """Those of --mask-map. Each of its values is some pairs, or a file of them."""
    pairs = (pair for one in given for pair in pairs_in(one) or _pairs_of_file(one, text_encoding))
    found: dict[int, int] = {}
    for old, new in pairs:
        if not 0 <= new <= 65535:
            raise UsageError(f"--mask-map {old}={new}: a new value must be from 0 to 65535")
        if found.setdefault(old, new) != new:
            raise UsageError(f"--mask-map has both {old}={found[old]} and {old}={new}")
    return tuple(sorted(found.items()))


def _pairs_of_file(location: str, text_encoding: str | None) -> list[tuple[int, int]]:
    label, pairs = printable(urls.redacted(location)), []
    for number, line in _lines(location, label, text_encoding):
        if (found := pairs_in(line.partition("#")[0])) is None:
            raise DataError(
                f"{label}, line {number}: {line[:60]!r} is not a pair of whole numbers",
                advice="Write each as OLD=NEW, as in 255=1. A comment begins with #.",
            )
        pairs += found
    if not pairs:
        raise DataError(f"{label} has no pairs; write them as in 255=1")
    return pairs


def _lines(location: str, label: str, text_encoding: str | None) -> Iterator[tuple[int, str]]:
    """With their numbers, less blank ones and comments."""
    data = read_file(location, limits.TABLE_FILE_BYTES, text_encoding)
    for number, line in enumerate(TableFile(label, data, text_encoding).text.splitlines(), 1):
        if line.strip() and not line.startswith("#"):
            yield number, line
