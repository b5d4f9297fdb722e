"""Masks from the polygons and runs of a COCO file, with the category's id as the value.

Each image's annotations become one small file, so that they are a source like any other. It has a
line of JSON, with the stated size and each annotation, and then the corners of all its polygons.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pipeprep.fields import frames
from pipeprep.fields.coco import Coco, read_coco
from pipeprep.fields.mask.rules import MaskRules, mask_field
from pipeprep.fields.mask.source import MaskSource, those_given
from pipeprep.fields.named_images import paired_by_name, places_of_samples
from pipeprep.fields.source import FieldFiles, FieldValues, Inputs, ListFolder, Paired, TriedRows
from pipeprep.files.in_memory import held_in_memory
from pipeprep.files.listing import Listing, Samples
from pipeprep.files.locations import way_to
from pipeprep.imaging.orientation import upright
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, DataError, Fault, require
from pipeprep.model.geometry import Geometry, Size
from pipeprep.model.schema import Field, Schema
from pipeprep.tables.catalog import Catalog

_LARGEST_VALUE = 65_535


class CocoMasks(MaskSource, FieldFiles):
    a_file = "an annotation"

    def __init__(
        self, location: str, source: str, rules: MaskRules, encoding: str | None, assume_empty: bool
    ) -> None:
        self._location, self._source, self.rules = location, source, rules
        self._text_encoding, self._assume_empty = encoding, assume_empty
        self._value_of = {pair[0]: pair[1] for pair in rules.mask_map or ()}
        self._coco: Coco | None = None  # from `find_files` until `pair`

    def find_files(
        self, given: Inputs, samples: Samples, images: Catalog
    ) -> tuple[Catalog, Catalog]:
        _pycocotools()  # If it is missing, say so before any work is done.
        self._coco = coco = read_coco(self._location, self._text_encoding, with_outlines=True)
        given.parsed[self._location] = replace(coco, outlines=[])
        if coco.outlines and not any(coco.outlines):
            raise DataError(f"{coco.label} has no polygons or runs; for its boxes, use --boxes")
        classes = self._classes(coco)
        _refuse_other_numbers(classes, given.like, coco.label)
        self.rules, self.deep = replace(self.rules, classes=classes), len(classes) > 256
        return super().find_files(given, samples, images)

    def _classes(self, coco: Coco) -> list[str]:
        """The name of each value. Categories that --mask-map joins share one."""
        values = {number: self._value_of.get(number, number) for number in coco.categories}
        for number in np.unique(coco.category_ids).tolist():
            if number not in self._value_of and not 0 < number <= _LARGEST_VALUE:
                free = min(set(range(1, len(values) + 2)) - set(values.values()))
                raise DataError(
                    f"the category {coco.categories[number]!r} has the id {number}, but a mask "
                    f"holds 0 for the background, and 1 to {_LARGEST_VALUE:,} for classes",
                    advice=f"Give it another value, as in --mask-map {number}={free}.",
                )
        names = {0: ["background"]}
        for number, value in values.items():
            if 0 < value <= _LARGEST_VALUE:
                names.setdefault(value, []).append(coco.categories[number])
        return [" or ".join(names.get(value, ())) for value in range(max(names) + 1)]

    def pair(
        self, listing: Listing, samples: Samples, ids: dict[int, str], list_folder: ListFolder
    ) -> Paired:
        coco = self._coco or read_coco(self._location, self._text_encoding, with_outlines=True)
        self._coco = None
        places, spare = places_of_samples(coco.label, coco.names, samples, listing)
        own = held_in_memory(coco.label, [*_records(coco), _record([0, 0], [], [])])
        return paired_by_name(own, places, spare, self._assume_empty)

    def how_found(self) -> dict[str, Any]:
        location = way_to(self._location, self._source)
        rarer = {"assume_empty": self._assume_empty, "text_encoding": self._text_encoding}
        return {"masks": location, "mask_suffix": ""} | those_given(rarer)

    def working_bytes(self, field: Field, files: Sequence[bytes], size: Size) -> int:
        """The mask, a turned copy of it, and one annotation's pixels."""
        return size[0] * size[1] * 5

    def check_decoded(self, name: str, image_file: bytes, size: Size) -> None:
        frames.check_size_kept(name, image_file, size, self.rules.mask_frame)

    def decode(self, field: Field, files: Sequence[bytes], geometry: Geometry) -> FieldValues:
        stated, annotations = _parsed(files[0])
        turn, found = frames.drawn_frame(stated, geometry, self.rules.mask_frame)
        size = frames.drawn_size(stated, geometry, turn)
        shapes = [
            (value, _as_runs(outline, size))
            for category, _, outline in annotations
            if (value := self._value_of.get(category, category))
        ]
        values = _painted(shapes, size, "uint16" if self.deep else "uint8")
        found = found if shapes else found & ~frames.FRAME_UNCLEAR
        return FieldValues(upright(values[..., None], turn), found)

    def check(self, rows: TriedRows) -> None:
        frames.check_frames(rows, "masks")

    def classes_of(self, own: Catalog, row: int) -> set[str]:
        (file,) = own.files_of(row)
        categories = [category for category, _, _ in _parsed(file.place)[1]] if file else []
        values = (self._value_of.get(category, category) for category in categories)
        return set(map(self.rules.name_of, filter(None, values)))


def _pycocotools() -> Any:
    require("pycocotools", "coco", "drawing COCO's masks")
    return require("pycocotools.mask", "coco", "drawing COCO's masks")


def _refuse_other_numbers(classes: list[str], like: Schema, label: str) -> None:
    """Tools number the categories of each split by themselves."""
    field = mask_field(like)
    rules = MaskRules.of(field) if field else MaskRules()
    if not (known := rules.classes) or rules.mask_colors or rules.channel_axis:
        return
    names = enumerate(classes)
    if others := [(n, name) for n, name in names if name and known[n : n + 1] != [name]]:
        raise DataError(
            f"{label} does not number its categories as the --like store's masks do",
            [Fault(name, f"is {number} here") for number, name in others],
            "Renumber them with --mask-map, or map them to 0 to leave them out.",
        )


def _records(coco: Coco) -> list[bytes]:
    annotations: list[list[Any]] = [[] for _ in coco.names]
    corners: list[list[Array]] = [[] for _ in coco.names]
    rows = zip(coco.owners.tolist(), coco.category_ids.tolist(), coco.outlines, strict=True)
    for owner, category, outline in rows:
        if isinstance(outline, list):
            corners[owner] += outline
            outline = [polygon.size for polygon in outline]
        annotations[owner].append([category, coco.categories[category], outline])
    sizes = np.nan_to_num(coco.sizes).round().astype(int).tolist()
    return list(map(_record, sizes, annotations, corners))


def _record(size: list[int], annotations: list[Any], corners: list[Array]) -> bytes:
    line = json.dumps([size, annotations], sort_keys=True).encode()
    return b"".join([line, b"\n", *(polygon.tobytes() for polygon in corners)])


def _parsed(record: bytes) -> tuple[Size | None, list[Any]]:
    """The stated size, and each annotation's category, the name of that, and outline."""
    line, _, rest = record.partition(b"\n")
    (size, annotations), corners = json.loads(line), np.frombuffer(rest, float)
    for annotation in annotations:
        if isinstance(lengths := annotation[2], list):
            *annotation[2], corners = np.split(corners, np.cumsum(lengths))
    return frames.stated_size(*size), annotations


def _as_runs(outline: Any, size: Size) -> list[int]:
    """The lengths of the runs down the columns, outside and inside it by turns."""
    if outline is None:
        raise BadImage("an annotation has no polygon or runs, so its object would be missing")
    if isinstance(outline, list):
        tools = _pycocotools()
        polygons = [_checked(one, size) for one in outline if len(one) >= 6]  # The rest are lines.
        merged = tools.merge(tools.frPyObjects(polygons or [[0] * 6], *size))
        return _expanded(merged["counts"].decode())
    counts = outline.get("counts")
    if outline.get("size") != list(size):
        raise BadImage(f"its runs are for a size of {outline.get('size')}, not {list(size)}")
    counts = _expanded(counts) if isinstance(counts, str) else counts
    are_lengths = isinstance(counts, list) and all(type(n) is int and n >= 0 for n in counts)
    if not (are_lengths and sum(counts) == size[0] * size[1]):
        raise BadImage("its runs do not add up to the image's pixels")
    return list(counts)


def _expanded(text: str) -> list[int]:
    """COCO's compressed runs. pycocotools gives only their pixels, and does not check the count.

    A character has five bits of a signed number, and a sixth if more follow. From the fourth on, a
    number is the difference from the run before the last.
    """
    counts: list[int] = []
    number = bits = 0
    for char in text:
        code = ord(char) - ord("0")
        number, bits = number | (code & 31) << bits, bits + 5
        if not code & 32:
            number -= 1 << bits if code & 16 else 0
            counts.append(number + (counts[-2] if len(counts) > 2 else 0))
            number = bits = 0
    return counts


def _checked(polygon: Array, size: Size) -> list[float]:
    """pycocotools trusts its input."""
    if len(polygon) % 2 or not np.isfinite(polygon).all():
        raise BadImage("a polygon is not pairs of x and y")
    # A corner may lie outside its image, but not by as much again.
    places = polygon.reshape(-1, 2) / size[::-1]
    if places.min() < -1 or places.max() > 2:
        raise BadImage(f"a polygon lies far outside an image {frames.in_words(size)}")
    if 0 < polygon.max() <= 1 and (polygon % 1).any():
        raise BadImage("a polygon has fractions, where pixels are expected")
    return list(polygon.tolist())


def _painted(shapes: list[tuple[int, list[int]]], size: Size, dtype: str) -> Array:
    """Smaller shapes lie over larger ones, so that a tie is not lost under its wearer."""
    values = np.zeros(size[0] * size[1], dtype)
    for value, runs in sorted(shapes, key=lambda shape: (-sum(shape[1][1::2]), shape[0])):
        span = runs[1 : len(runs) // 2 * 2]  # from its first pixel to its last
        is_inside = np.repeat(np.arange(len(span)) % 2 == 0, span)
        values[runs[0] : runs[0] + len(is_inside)][is_inside] = value
    return np.ascontiguousarray(values.reshape(size, order="F"))
