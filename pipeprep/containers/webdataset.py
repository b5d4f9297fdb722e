"""WebDataset: a tar whose members are named KEY.EXTENSION, with a row for each key."""

import json
import re
import tarfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from posixpath import basename, dirname
from typing import IO, Any

from pipeprep.containers.items import AtOffsets, Item, Items, Rows, check_table_bytes, columns_of
from pipeprep.containers.part import Part
from pipeprep.files.archives import Tar, decompressor_for, normal_name
from pipeprep.files.litter import is_litter
from pipeprep.files.tree import File
from pipeprep.imaging.registry import IMAGE_SUFFIXES
from pipeprep.model import limits
from pipeprep.model.errors import DataError
from pipeprep.model.wording import printable

TARGET, _ONLY_IMAGE = "cls", "image"
_LABELS = (TARGET, "txt", "json")
_MEMBER = re.compile(r"((?:.*/)?[^./]+)\.([^/]+)")
_FIRST_MEMBERS = 32
_CELL_BYTES = 16_000  # Members that are larger on average are annotations, which fit no table.


class _TarPart(Tar):
    """A `place` is an offset, and the content of a label."""

    def __init__(self, part: Part) -> None:
        super().__init__(part.location, "", part.label)
        self._part, self._label_bytes = part, Counter[str]()
        self._unpack = decompressor_for(part.read_at(0, 8))

    def open_stream(self) -> IO[bytes]:
        stream: IO[bytes] = self._part.stream()
        return self._unpack(stream) if self._unpack else stream

    def place_of(self, info: tarfile.TarInfo, stream: IO[bytes]) -> tuple[int, bytes | None]:
        if _is_label(kind := info.name.rpartition(".")[2].lower()):
            self._label_bytes[kind] += info.size
            if self._label_bytes[kind] <= limits.TABLE_FILE_BYTES:
                return info.offset_data, stream.read(info.size)
        return info.offset_data, None

    def items(self, files: list[File | None]) -> list[Item | None]:
        def content(stream: IO[bytes], file: Any) -> bytes:
            stream.seek(file.place[0])
            return stream.read(file.size)

        def in_turn(start: int) -> Iterator[Callable[[], bytes]]:
            stream = self.open_stream()
            return (partial(content, stream, file) for file in files[start:])

        access = in_turn if self._unpack else AtOffsets(self._part)
        return [
            Item(access, row if self._unpack else file.place[0], file.size)
            if file and file.place[0] >= 0
            else None
            for row, file in enumerate(files)
        ]


def _keyed(files: Iterable[File]) -> Iterator[tuple[str, str, File]]:
    """Each with its key and its extension."""
    for file in files:
        name = normal_name(file.name)
        if (found := _MEMBER.fullmatch(name)) and not is_litter(name):
            yield found[1], found[2].lower(), file


def _first_keys(part: Part) -> dict[str, set[str]]:
    """Each with its extensions."""
    first: dict[str, set[str]] = {}
    for key, extension, _ in islice(_keyed(_TarPart(part).members()), _FIRST_MEMBERS):
        first.setdefault(key, set()).add(extension)
    return first


def adds_to(part: Part, names: list[str]) -> bool:
    """Whether it has images, and is not the archive that these files were unpacked from."""
    keys = {basename(key) for key, own in _first_keys(part).items() if _is_sample(own)}
    return bool(keys) and keys.isdisjoint(basename(name).partition(".")[0] for name in names)


def read_if_one(part: Part, named: Collection[str]) -> dict[str, Items]:
    """For a lone tar, which may as well be a packed folder. Empty if it is.

    It is a WebDataset if it has classes or an extension that the options have `named`. Other labels
    count only if each image has them and there are no class folders, which they could not replace.
    """
    first = _first_keys(part)
    paired = {extension for own in first.values() if len(own) > 1 for extension in own}
    if TARGET in paired or set(named) & set().union(*first.values()):
        return read(part)
    with suppress(DataError):  # What fits no table was not meant as one.
        if not paired.isdisjoint(_LABELS) and _ONLY_IMAGE in (columns := read(part)):
            rows = columns[_ONLY_IMAGE].rows
            records = zip(*rows.columns.values(), strict=True)
            blanks = (all(cell is None for cell in record) for record in records)
            if rows.columns and len(set(map(dirname, rows.keys))) == 1 and not any(blanks):
                return columns
    return {}


def read(part: Part) -> dict[str, Items]:
    shard = _TarPart(part)
    samples: list[tuple[str, dict[str, File]]] = []
    latest: dict[str, dict[str, File]] = {}
    for key, extension, file in _keyed(shard.members()):
        if key not in latest or extension in latest[key]:
            latest[key] = {}
            samples.append((key, latest[key]))
        latest[key][extension] = file
    if any(_is_image(extension) for _, own in samples for extension in own):  # Drop a README.
        samples = [(key, own) for key, own in samples if _is_sample(own)]
    sizes = Counter[str]()
    for _, own in samples:
        sizes.update({one: own[one].size for one in own if _is_label(one)})
    cells = [one for one, size in sizes.items() if size <= _CELL_BYTES * len(samples)]
    check_table_bytes(part, sum(sizes[one] for one in cells))
    records = [_labels(part, own, cells) for _, own in samples]
    rows = Rows(columns_of(records, part.label), [key for key, _ in samples], target=[TARGET])
    extensions = dict.fromkeys(one for _, own in samples for one in own if not _is_label(one))
    members = {one: [own.get(one) for _, own in samples] for one in extensions}
    images = [[file for one, file in own.items() if _is_image(one)] for _, own in samples]
    most_images = max(map(len, images), default=0)
    if most_images == 1:  # Some may be JPEGs, and others PNGs.
        members[_ONLY_IMAGE] = [next(iter(files), None) for files in images]

    def needs_naming(name: str) -> bool:
        return name != _ONLY_IMAGE if most_images == 1 else most_images > 1 and not _is_image(name)

    return {
        name: Items(partial(shard.items, files), rows, needs_naming=needs_naming(name))
        for name, files in members.items()
    }


def _is_image(extension: str) -> bool:
    return "." + extension.rpartition(".")[2] in IMAGE_SUFFIXES


def _is_sample(extensions: Collection[str]) -> bool:
    return TARGET in extensions or any(map(_is_image, extensions))


def _is_label(extension: str) -> bool:
    return extension.rpartition(".")[2] in _LABELS


def _labels(part: Part, members: dict[str, File], extensions: list[str]) -> dict[str, Any]:
    """A column for each label member, and for each field of a JSON record."""
    cells: dict[str, Any] = {}
    for extension in filter(members.__contains__, extensions):
        file = members[extension]
        try:
            text = file.place[1].decode("utf-8-sig").strip()
            value = json.loads(text) if extension.endswith("json") else text
        except ValueError as error:
            raise DataError(
                f"{part.label}/{printable(file.name)} cannot be read: {error}"
            ) from None
        if not isinstance(value, dict):
            cells[extension] = value
            continue
        for name, cell in value.items():
            cells[f"{extension}.{name}" if name in members or name in cells else name] = cell
    return cells
