"""Patterns such as `{patient}/{label}/*`: which paths fit, and the columns that they hold.

A regular expression would try one reading after another, which can take for ever, and would hide
all but the first. So all readings of many paths are followed at once, as a set of places in their
joined text. A pass forwards finds where each piece of the pattern can end, and a pass backwards
keeps the places from which the rest fits too. A column with two such places has two readings.
"""

import os
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, pairwise, permutations
from shlex import quote
from string import Formatter
from typing import NamedTuple

import numpy as np

from pipeprep.imaging.registry import IMAGE_SUFFIXES, split_suffix
from pipeprep.model.arrays import Array
from pipeprep.model.errors import DataError, Fault, UsageError
from pipeprep.model.wording import counted, printable

_LONGEST = 500  # characters in a pattern
_PATHS_AT_ONCE = 2000
_SYNTAX = "A pattern has {name}, {name:d} for digits, {name:path}, * and **/."
# What a piece takes, if it is not one literal character.
_PART, _DIGITS, _PATH, _STAR, _FOLDERS = "", ":d", ":path", "**part", "**/"
_REPEATED = (_PART, _DIGITS, _PATH, _STAR, _FOLDERS)


class Matches(NamedTuple):
    fitting: list[int]  # the places of the paths that fit, in order
    columns: dict[str, list[str]]  # for each name, its value in each of those


class _Piece(NamedTuple):
    takes: str
    name: str = ""

    def __str__(self) -> str:
        if self.name:
            return f"{{{self.name}{self.takes}}}"
        return "*" if self.takes == _STAR else as_literal(self.takes)


def as_literal(text: str) -> str:
    """Literal text, as a pattern writes it."""
    return text.replace("{", "{{").replace("}", "}}")


class Pattern:
    """`option` is for messages. The names in `paths` cross folders without saying `:path`."""

    def __init__(self, text: str, option: str = "--pattern", paths: Collection[str] = ()) -> None:
        self.text, self.option, self._paths = text, option, paths
        try:
            self._pieces = list(_pieces(comparable(text).removeprefix("./"), paths))
        except ValueError as error:
            raise UsageError(f"{self} is not a pattern: {error}", advice=_SYNTAX) from None
        self.names = tuple(dict.fromkeys(piece.name for piece in self._pieces if piece.name))
        if len(set(map(str.casefold, self.names))) < len(self.names):
            raise UsageError(f"{self} has two names that differ only in letter case")

    def __str__(self) -> str:
        return f"{self.option} {quoted(self.text)}"

    def for_any_extension(self) -> "Pattern":
        stem, ending = split_suffix(self.text)
        return Pattern(stem, self.option, self._paths) if ending in IMAGE_SUFFIXES else self

    def match(self, files: Sequence[str]) -> Matches:
        """`files` have their extensions. Raises DataError if any can be read in two ways."""
        ending = split_suffix(self.text)[1]
        paths = list(map(comparable, files))
        # With --decode, any extension that the files have is an image's.
        if not (ending in IMAGE_SUFFIXES or (ending and any(p.endswith(ending) for p in paths))):
            paths = [split_suffix(path)[0] for path in paths]
        matches, doubts = _read(self._pieces, paths)
        if doubts:
            unclear = [paths[place] for place in doubts]
            raise DataError(
                f"{self} can read {counted(len(doubts), 'path')} in two ways",
                [Fault(files[place], readings) for place, readings in doubts.items()],
                self._advice(unclear[:: 1 + len(unclear) // _PATHS_AT_ONCE]),
                shown=3,
            )
        return matches

    def _advice(self, unclear: list[str]) -> str:
        spare_name = "number" + "_" * max(map(len, self.names)) * ("number" in self.names)
        for at, piece in reversed(list(enumerate(self._pieces))):
            if piece.takes in (_PART, _STAR):
                pieces = self._pieces.copy()
                pieces[at] = _Piece(_DIGITS, piece.name or spare_name)
                matches, doubts = _read(pieces, unclear)
                if not doubts and len(matches.fitting) == len(unclear):
                    text = quoted("".join(map(str, pieces)))
                    return f"If that part is a number, say so with :d, as in {self.option} {text}"
        return "Mark the numbers with :d, as in {frame:d}, or write out more of the fixed text."


def quoted(word: str) -> str:
    """A word of a command, to be pasted into the shell of this system."""
    return printable(f'"{word}"' if os.name == "nt" else quote(word))


def comparable(path: str) -> str:
    """As patterns read it: in one Unicode form, and with forward slashes."""
    return unicodedata.normalize("NFC", path).replace(os.sep, "/")


def _pieces(text: str, paths: Collection[str]) -> Iterator[_Piece]:
    if not 0 < len(text) <= _LONGEST:
        raise ValueError(f"it must have 1 to {_LONGEST} characters")
    if any("**" in part and part != "**" for part in text.split("/")):
        raise ValueError("** stands for whole folders")
    for literal, name, kind, conversion in Formatter().parse(text + "/*" * text.endswith("**")):
        for at, between in enumerate(literal.split(_FOLDERS)):
            yield from [_Piece(_FOLDERS)] if at else []
            yield from (_Piece(_STAR if char == "*" else char) for char in between)
        if name is None:
            continue
        if not name.strip() or "/" in name or conversion or kind not in ("", "d", "path"):
            raise ValueError("braces hold a name, and perhaps :d or :path")
        name = name.strip()
        yield _Piece(f":{kind}" if kind else _PATH if name in paths else _PART, name)


def _read(pieces: list[_Piece], paths: list[str]) -> tuple[Matches, dict[int, str]]:
    """Also returns the paths that have two readings, each with both in words."""
    uses: dict[str, list[int]] = {}
    for at, piece in enumerate(pieces):
        if piece.name:
            uses.setdefault(piece.name, []).append(at)
    matches = Matches([], {name: [] for name in uses})
    doubts: dict[int, str] = {}
    for start in range(0, len(paths), _PATHS_AT_ONCE):
        readings = _Readings(pieces, paths[start : start + _PATHS_AT_ONCE])
        # Holding one name to its text can settle where another lies.
        repeated = [own for own in uses.values() if len(own) > 1]
        for own in repeated * len(repeated):
            readings.hold_alike(own)
        fitting = readings.fitting()
        matches.fitting.extend((fitting + start).tolist())
        for name, (at, *_) in uses.items():
            matches.columns[name] += readings.values(at, fitting)
        is_unclear = np.zeros(len(fitting), bool)
        for at in chain(*uses.values()):
            is_unclear |= ~readings.is_clear(at, fitting)
        if len(unclear := fitting[is_unclear]):
            both = (readings.in_words(unclear, latest) for latest in (False, True))
            for place, one, other in zip((unclear + start).tolist(), *both, strict=True):
                doubts[place] = f"{one}, or {other}"
    return matches, doubts


class _Readings:
    """Every way in which some paths fit.

    The paths are joined, each ended by a zero. `_edges[k]` says for each character whether piece
    k begins there in some reading. The last of them is for where the pattern ends.
    """

    def __init__(self, pieces: list[_Piece], paths: list[str]) -> None:
        self._pieces, self._text = pieces, "\0".join(paths) + "\0"
        codes = np.frombuffer(self._text.encode("utf-32-le", "surrogatepass"), np.uint32)
        is_end, is_digit = codes == 0, (codes >= ord("0")) & (codes <= ord("9"))
        in_part = ~is_end & (codes != ord("/"))
        in_path = ~is_end
        wild = {
            _PART: in_part,
            _STAR: in_part,
            _DIGITS: is_digit,
            _PATH: in_path,
            _FOLDERS: in_path,
        }
        self._takes = [wild[one] if one in wild else codes == ord(one) for one, _ in pieces]
        self._ends = np.flatnonzero(is_end)
        self._starts = np.append(0, self._ends[:-1] + 1)
        self._edges = [np.roll(is_end, 1), *(np.ones_like(is_end) for _ in pieces[1:]), is_end]
        for at, (before, after) in enumerate(pairwise(one for one, _ in pieces), 1):
            if before == _FOLDERS:
                self._edges[at] = ~np.roll(in_part, 1)
            # So that {label}{n:d} reads rain12 as rain and 12, and not also as rain1 and 2.
            elif _DIGITS in (before, after) and before != after and {before, after} <= wild.keys():
                self._edges[at] = ~(is_digit & np.roll(is_digit, 1))
        self._narrow()

    def _narrow(self) -> None:
        edges, steps = self._edges, list(enumerate(zip(self._pieces, self._takes, strict=True)))
        for at, (piece, takes) in steps:
            edges[at + 1] &= _past(piece, edges[at], takes)
        for at, (piece, takes) in reversed(steps):
            edges[at] &= _past(piece, edges[at + 1][::-1], np.roll(takes, 1)[::-1])[::-1]

    def fitting(self) -> Array:
        return np.flatnonzero(self._edges[-1][self._ends])

    def _places(self, edge: int, paths: Array, latest: bool) -> Array:
        places = np.flatnonzero(self._edges[edge])
        if latest:
            return places[np.searchsorted(places, self._ends[paths], "right") - 1]
        return places[np.searchsorted(places, self._starts[paths])]

    def values(self, at: int, paths: Array, latest: bool = False) -> list[str]:
        """What a piece takes of each path, in the reading with the earliest or latest edges."""
        starts, ends = (self._places(edge, paths, latest).tolist() for edge in (at, at + 1))
        return [self._text[start:end] for start, end in zip(starts, ends, strict=True)]

    def in_words(self, paths: Array, latest: bool) -> list[str]:
        cells = (
            [f"{piece.name}={value}" for value in self.values(at, paths, latest)]
            for at, piece in enumerate(self._pieces)
            if piece.name
        )
        return list(map(" ".join, zip(*cells, strict=True)))

    def is_clear(self, at: int, paths: Array) -> Array:
        """Whether all readings of each path put this piece in one place."""
        start, end = (
            self._places(edge, paths, False) == self._places(edge, paths, True)
            for edge in (at, at + 1)
        )
        return np.asarray(start & end)

    def hold_alike(self, uses: list[int]) -> None:
        """Where one use of a name is clear, keep the readings in which the others repeat it."""
        for known, other in permutations(uses, 2):
            paths = self.fitting()
            is_compared = self.is_clear(other, paths) & (other < known)  # the other way round
            if not len(paths := paths[self.is_clear(known, paths) & ~is_compared]):
                continue
            values = dict(zip(paths.tolist(), self.values(known, paths), strict=True))
            starts, ends = (np.flatnonzero(self._edges[edge]) for edge in (other, other + 1))
            may_end = np.zeros_like(self._edges[0])
            may_end[ends[~np.isin(np.searchsorted(self._ends, ends), paths)]] = True
            owners = np.searchsorted(self._ends, starts).tolist()
            for start, value in zip(starts.tolist(), map(values.get, owners), strict=True):
                if value and self._text.startswith(value, start):
                    may_end[start + len(value)] = True
                elif value:
                    self._edges[other][start] = False
            self._edges[other + 1] &= may_end
            self._narrow()


def _past(piece: _Piece, places: Array, takes: Array) -> Array:
    """Where a piece can end if it begins at one of these places, and `takes` those characters."""
    if piece.takes not in (_STAR, _FOLDERS):
        places = np.roll(places & takes, 1)
    if piece.takes not in _REPEATED:
        return places
    # A place is reached if a beginning lies nearer behind it than any character that stops it.
    # Beginnings get odd numbers and stops even ones, so one running maximum tells which.
    numbers = 2 * np.arange(len(places), dtype=np.int32) + places
    marks = numbers * (places | ~np.roll(takes, 1))
    return (np.maximum.accumulate(marks) & 1).astype(bool)
