"""A container's columns of images, each as a tree with a file for each row."""

import errno
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from pipeprep.containers.items import AtOffsets, InTurn, Item, Items, Rows
from pipeprep.containers.part import Part
from pipeprep.containers.table import own_table
from pipeprep.files.bucket import Bucket
from pipeprep.files.tree import UNKNOWN, File, Tree, token
from pipeprep.imaging.decoders.array import as_file
from pipeprep.imaging.registry import ARRAY_MARK, IMAGE_SUFFIXES, image_kind, split_suffix
from pipeprep.model.errors import BadImage, DataError, PipeprepError, UsageError
from pipeprep.model.wording import listed
from pipeprep.tables.readers.contract import Sheet

Parts = list[tuple[Part, dict[str, Items]]]
_ROWS_TRIED, _MOST_COLUMNS_TRIED = 8, 100


class Column(Tree):
    """A file's `place` is its row, and its `Item` unless the column is read in turn."""

    def __init__(
        self, label: str, parts: Parts, name: str, id_option: str | None, of: "Column | None" = None
    ) -> None:
        """`of` is the column of the images, if this one belongs to them."""
        self.label, self._parts, self.name = label, parts, name
        own = [(part, columns[name]) for part, columns in parts if name in columns]
        lists, tables = [items.list_all() for _, items in own], [items.rows for _, items in own]
        self._ids_of: dict[Rows, list[str]] = of._ids_of if of else {}
        if not all(rows in self._ids_of for rows in tables):
            self.table, self._ids_of = own_table(label, own, list(map(len, lists)), id_option)
        self._ids = [key for rows in tables for key in self._ids_of[rows]]
        self._items = list(chain.from_iterable(lists))
        self._tokens = [part.token for part, items in own for _ in self._ids_of[items.rows]]
        self._is_optional, self._cursor = of is not None, _Cursor()
        self.is_numbered = all(key == str(row) for row, key in enumerate(self._ids))
        self.has_only_keys = all(rows.keys and not rows.columns for rows in tables)
        self.remote = any("://" in part.location for part, _ in own)
        self.sequential = not all(isinstance(one.access, AtOffsets) for one in self._items if one)
        self.most_requests = Bucket.most_requests if self.remote else None

    def __getstate__(self) -> dict[str, Any]:
        """A worker is told each file that it reads, and is sent those that are read in turn."""
        kept = "label", "sequential", "remote", "most_requests", "_cursor"
        return {name: vars(self)[name] for name in kept}

    def column(self, name: str) -> "Column | None":
        if name == self.name or not any(name in columns for _, columns in self._parts):
            return None
        return Column(self.path_of(name), self._parts, name, None, of=self)

    def table_of(self, places: list[Any]) -> Sheet:
        """The rows of the table that belong to these files."""
        rows = [place[0] for place in places]
        columns = {name: [cells[row] for row in rows] for name, cells in self.table.columns.items()}
        return replace(self.table, columns=columns, lines=rows)

    def holds_arrays(self) -> bool:
        with suppress(OSError, StopIteration):  # A bad item is reported when its row is made.
            return self.read(next(self.walk())[0], len(ARRAY_MARK)) == ARRAY_MARK
        return False

    def walk(self) -> Iterator[tuple[File, int]]:
        rows = zip(self._ids, self._items, self._tokens, strict=True)
        for row, (key, item, of_part) in enumerate(rows):
            if item:
                file = File(_file_name(key), item.size, (row, None if self.sequential else item))
                yield file, of_part and token(f"{of_part} {self.name} {item.position} {row}")
            elif not self._is_optional:
                yield File(_file_name(key), 0, (row, None)), UNKNOWN

    def read(self, file: File, most: int | None = None) -> bytes:
        row, item = file.place
        return self._cursor.read(self._items[row] if self.sequential else item, most)


def _file_name(key: str) -> str:
    """A file's extension is no part of its id, so a key such as `scan.v2` needs one."""
    return key if split_suffix(key)[1] in ("", *IMAGE_SUFFIXES) else f"{key}.item"


class _Cursor:
    """Going back among items that are read in turn means starting again, so it keeps its place."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._way: InTurn | None = None
        self._items: Iterator[Callable[[], Any]] = iter(())
        self._position = 0
        self._latest: Callable[[], Any] = bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return _Cursor, ()

    def read(self, item: Item | None, most: int | None = None) -> bytes:
        if item and isinstance(item.access, AtOffsets):
            part, header = item.access
            return (header + part.read_at(item.position, min(item.size, most or item.size)))[:most]
        try:
            with self._lock:
                return _content(item and self._in_turn(item.access, item.position))[:most]
        except Exception as error:  # Damage surfaces from a library as almost any exception.
            is_disk = isinstance(error, OSError) and error.errno is not None
            is_worded = is_disk or isinstance(error, PipeprepError | MemoryError)
            if is_worded and not isinstance(error, BadImage):
                raise
            raise OSError(errno.EIO, str(error)) from None

    def _in_turn(self, way: Any, position: int) -> Any:
        if way is not self._way or position < self._position:
            self._items, self._position = way(position), position - 1
        self._way = None  # An iterator that has raised gives nothing more.
        if position > self._position:
            self._latest = next(islice(self._items, position - self._position - 1, None))
        self._way, self._position = way, position
        return self._latest()


def _content(cell: Any) -> bytes:
    if isinstance(cell, Mapping):
        cell = cell.get("bytes")
        if cell is None:
            raise BadImage("it has no bytes, and a path is not followed; pack the files themselves")
    if cell is None:
        raise BadImage("the row has no image")
    return as_file(cell)


def images_of(
    label: str, parts: Parts, image: str | None, taken: Collection[str], id_option: str | None
) -> Column | None:
    """`image` names the column, and `taken` are those that other fields read."""
    first: dict[str, Items] = {}
    for _, columns in parts:
        first = columns | first
    names = [name for name, items in first.items() if not (items.needs_naming or name in taken)]
    if image:
        names = [name for name in (image, image.strip("/")) if name in first][:1]
        if not names:
            raise UsageError(
                f"--image: {label} has no images called {image!r}",
                advice=f"It has: {listed(first, 30) or 'none'}",
            )
    if 1 < len(names) <= _MOST_COLUMNS_TRIED:
        names = [name for name in names if _holds_images(first[name])] or names
    if len(names) > 1:
        raise UsageError(
            f"the images of {label} could be any of {listed(sorted(names), 8)}",
            advice="Say which with --image. If each is one image, open the file in Python and give "
            "pipeprep.pack the mapping.",
        )
    for part, columns in parts:
        if (
            names
            and names[0] not in columns
            and any(not one.needs_naming for one in columns.values())
        ):
            raise DataError(f"{part.label} has no {names[0]!r}, as the other parts have")
    return Column(label, parts, names[0], id_option) if names else None


def _holds_images(items: Items) -> bool:
    try:
        return any(
            map(image_kind, map(_Cursor().read, filter(None, items.list_all()[:_ROWS_TRIED])))
        )
    except (DataError, OSError):  # They may be the images, so they cannot be passed over.
        return True
