"""A mapping or a sequence from Python. An item is an image, an (image, label) pair or a record.

It is read on one thread, as few such objects are safe on several.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from pipeprep.containers.arrays import check_stack
from pipeprep.containers.items import Item, Items, Rows, as_text, class_names, columns_of
from pipeprep.model.errors import BadImage, UsageError
from pipeprep.model.wording import listed
from pipeprep.tables.readers.values import cell_text

_PAIR = ("image", "target")
_SIZES_TRIED = 4


def read(source: Any, label: str) -> dict[str, Items]:
    classes = {"target": source.classes} if hasattr(source, "classes") else {}
    if getattr(source, "ndim", 0) > 1:
        check_stack(label, tuple(source.shape))
    if hasattr(source, "cast_column"):
        if isinstance(source, Mapping):
            raise UsageError(f"choose one split of the dataset: {listed(source)}")
        source, classes = _undecoded(source), class_names(source.features.to_dict())
    keys: Sequence[Any] = list(source) if isinstance(source, Mapping) else range(len(source))
    if not keys:
        return {}

    def record(row: int) -> Mapping[str, Any]:
        try:
            item = source[keys[row]]
        except Exception as error:
            raise BadImage(f"item {keys[row]!r} raised {error!r}") from error
        if isinstance(item, tuple | list) and len(item) == len(_PAIR):
            return dict(zip(_PAIR, item, strict=True))
        return item if isinstance(item, Mapping) and "bytes" not in item else {"image": item}

    def items(name: str) -> list[Item]:
        def cell(row: int) -> Any:
            return record(row).get(name)

        def in_turn(start: int) -> Iterator[Callable[[], Any]]:
            return (partial(cell, row) for row in range(start, len(keys)))

        size = 0
        for row in range(0, len(keys), 1 + len(keys) // _SIZES_TRIED):
            with suppress(BadImage):  # It is reported when its row is made.
                size = max(size, _size(cell(row)))
        return [Item(in_turn, row, size) for row in range(len(keys))]

    first = record(0)
    images = [name for name, value in first.items() if len(first) == 1 or _may_be_image(value)]
    rows = Rows(
        keys=list(map(cell_text, keys)) if isinstance(source, Mapping) else (), classes=classes
    )
    if len(images) < len(first):
        records = (record(row).items() for row in range(len(keys)))
        cells = [{str(k): _plain(value) for k, value in own if k not in images} for own in records]
        rows.columns = columns_of(cells, label)
    return {name: Items(partial(items, name), rows) for name in images}


def _undecoded(dataset: Any) -> Any:
    """A Hugging Face Dataset that gives the bytes which it holds, as they decode faster here."""
    for name, feature in dataset.features.items():
        if type(feature).__name__ == "Image" and len(dataset):
            plain = dataset.cast_column(name, replace(feature, decode=False))
            if (plain.with_format(None)[0][name] or {}).get("bytes"):
                dataset = plain
    return dataset


def _may_be_image(value: Any) -> bool:
    if isinstance(value, bytes | bytearray | memoryview):
        return as_text(bytes(value)) is None
    is_cell = isinstance(value, Mapping) and "bytes" in value
    return is_cell or isinstance(value, Image.Image) or getattr(value, "ndim", 0) > 1


def _plain(value: Any) -> Any:
    """A label that is a tensor, as a number or a list."""
    return np.asarray(value)[()] if hasattr(value, "__array__") else value


def _size(value: Any) -> int:
    if isinstance(value, Image.Image):
        return value.width * value.height * len(value.getbands())
    if isinstance(value, Mapping):
        value = value.get("bytes")
    return len(value) if isinstance(value, bytes) else int(getattr(value, "nbytes", 0))
