"""`Contents` as a JSON manifest and named arrays, and back. docs/format.md describes both."""

import math
import re
from dataclasses import asdict, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from pipeprep.model import format_1, limits
from pipeprep.model.arrays import Array, checksum, is_text, raw_bytes
from pipeprep.model.errors import Fault, StoreError
from pipeprep.model.labels import Labels, Target
from pipeprep.model.multi_hot import MultiHot
from pipeprep.model.recipe import Recipe
from pipeprep.model.schema import INDEX_ENTRY, REGION, STORED_ENTRY, Field, regions_in
from pipeprep.store.contents import Contents

REPAIR = "Run the same `pipeprep pack` again to repair it."
COLUMN_PREFIX = "labels/"
# Rows of different lengths lie end to end in the array `x`, and `starts/x` says where each begins.
STARTS_PREFIX = "starts/"
MADE_FROM_PREFIX = "made_from/"
_RECORD_TYPES = {"index": STORED_ENTRY, "row": format_1.ROW}
_PLAIN_TYPES = re.compile(r"<[iu]8|<f[48]|\|u1|\|S[1-9][0-9]{0,8}")


def arrays_of(contents: Contents) -> dict[str, Array]:
    stored = contents.index[list(STORED_ENTRY.names or ())].astype(STORED_ENTRY)
    arrays = {"rows": stored, "left_out": contents.left_out}
    if contents.steps[0].takes_parts:
        arrays["regions"] = regions_in(contents.rows)
    if contents.signatures is not None:
        arrays["signatures"] = contents.signatures
    arrays |= {f"{MADE_FROM_PREFIX}{steps}": rows for steps, rows in contents.made_from.items()}
    return arrays | label_arrays(contents.labels)


def label_arrays(labels: Labels) -> dict[str, Array]:
    named = {"ids": labels.ids, "targets": labels.targets}
    named |= {COLUMN_PREFIX + name: cells for name, cells in labels.columns.items()}
    arrays = {}
    for name, values in named.items():
        if isinstance(values, MultiHot):
            arrays[name], arrays[STARTS_PREFIX + name] = values.indices, values.starts
        elif values is not None and values.dtype == object:
            arrays[name] = np.frombuffer(b"".join(values), np.uint8)
            arrays[STARTS_PREFIX + name] = np.cumsum([0, *map(len, values)], dtype=np.int64)
        elif values is not None:
            arrays[name] = values
    return arrays


def manifest_of(
    contents: Contents, arrays: dict[str, Array], offsets: dict[str, int]
) -> dict[str, Any]:
    """`offsets` says where the format has put each of the arrays."""
    target = contents.labels.target
    return {
        "count": len(contents),
        "shape": list(contents.shape),
        "steps": [step.to_json() for step in contents.steps],
        "fields": [asdict(field) for field in contents.schema],
        "id_column": contents.labels.id_column,
        "target": target and vars(target),
        "categories": contents.labels.categories,
        "folds": contents.folds,
        "shards": contents.shards,
        "options": contents.options,
        "source_bytes": contents.source_bytes,
        "skipped": [[fault.name, fault.cause] for fault in contents.skipped],
        "libraries": contents.libraries,
        "arrays": {
            name: {
                "dtype": "index" if array.dtype == STORED_ENTRY else array.dtype.str,
                "shape": list(array.shape),
                "offset": offsets.get(name, 0),
                "checksum": checksum(array),
            }
            for name, array in arrays.items()
        },
    }


def read_arrays(
    manifest: dict[str, Any], path: Path, base: int, leave_out: tuple[str, ...]
) -> tuple[dict[str, Array], list[str]]:
    """The arrays, and the names of the damaged ones, which are filled with zeros."""
    room = path.stat().st_size if path.is_file() else 0
    arrays, damaged = {}, []
    for name, entry in manifest["arrays"].items():
        if name in leave_out:
            continue
        if entry["dtype"] not in _RECORD_TYPES and not _PLAIN_TYPES.fullmatch(entry["dtype"]):
            raise ValueError("an array of an unknown type")
        dtype = np.dtype(_RECORD_TYPES.get(entry["dtype"], entry["dtype"]))
        shape = tuple(entry["shape"])
        if not all(type(side) is int and side >= 0 for side in shape) or len(shape) not in (1, 2):
            raise ValueError("an array of an unknown shape")
        # Together they can be no larger than their file, whatever the manifest claims.
        room -= math.prod(shape) * dtype.itemsize
        if room < 0:
            state = "cut short" if path.exists() else "missing"
            raise StoreError(f"{path} is {state}", advice=REPAIR)
        array = np.zeros(shape, dtype)
        if array.size:
            with path.open("rb") as file:
                file.seek(base + entry["offset"])
                file.readinto(raw_bytes(array))
        if checksum(array) != entry["checksum"]:
            damaged.append(name.removeprefix(STARTS_PREFIX))
            array = np.zeros(shape, dtype)
        arrays[name] = format_1.upgraded_index(array, manifest) if dtype == format_1.ROW else array
    return arrays, damaged


def contents_from(manifest: dict[str, Any], arrays: dict[str, Array]) -> Contents:
    """Run this under `well_formed`: it raises on anything that pipeprep would not have written."""
    signatures = arrays.get("signatures")
    steps = Recipe.chain_from_json(manifest["steps"])
    contents = Contents(
        steps,
        tuple(map(Field.from_json, manifest["fields"])),
        replace(_labels_from(manifest, arrays), are_parts=steps[0].divides_files),
        _index_from(arrays["rows"], arrays["regions"] if steps[0].takes_parts else None),
        source_bytes=int(manifest["source_bytes"]),
        skipped=[Fault(str(name), str(cause)) for name, cause in manifest["skipped"]],
        left_out=arrays["left_out"],
        signatures=signatures,
        made_from={
            int(name.removeprefix(MADE_FROM_PREFIX)): rows
            for name, rows in arrays.items()
            if name.startswith(MADE_FROM_PREFIX)
        },
        folds=manifest["folds"] and dict(manifest["folds"]),
        shards=manifest["shards"],
        options=dict(manifest["options"]),
        libraries=dict(manifest["libraries"]),
    )
    count, image = manifest["count"], contents.schema[0]
    if not (
        0 < count == len(contents.labels)
        and contents.index.shape == (count, len(contents.schema))
        and image == Field.of_image(contents.recipe, image.size)
        and list(image.shape) == manifest["shape"]
        and all(field.encoding != "webp" for field in contents.schema)
        and (signatures is None or (signatures.ndim, len(signatures)) == (2, count))
    ):
        raise ValueError("its parts do not agree")
    return contents


def _index_from(stored: Array, regions: Array | None) -> Array:
    if (stored.dtype, stored.ndim) != (STORED_ENTRY, 2):
        raise ValueError("an array of an unknown type")
    # As plain numbers, since NumPy copies records one member at a time.
    words = np.zeros((*stored.shape, INDEX_ENTRY.itemsize // 4), "<u4")
    words[..., : -len(REGION)] = stored[..., None].view("<u4")
    if regions is not None:
        words[..., -len(REGION) :] = regions.reshape(len(stored), 1, len(REGION))
    return words.view(INDEX_ENTRY)[..., 0]


def _labels_from(manifest: dict[str, Any], arrays: dict[str, Array]) -> Labels:
    target = manifest["target"] and Target(**manifest["target"])
    ids = _cells("ids", arrays)
    columns = {
        name.removeprefix(COLUMN_PREFIX): _cells(name, arrays)
        for name in arrays
        if name.startswith(COLUMN_PREFIX)
    }
    targets: Array | MultiHot | None = arrays.get("targets")
    if STARTS_PREFIX + "targets" in arrays:
        starts = _starts("targets", arrays)
        indices = arrays["targets"][: starts[-1]]
        targets = MultiHot(indices, starts, len(manifest["target"]["classes"]))
        if indices.dtype != np.int64 or not ((indices >= 0) & (indices < targets.width)).all():
            raise ValueError("a target names no class")
    if not (
        is_text(ids)
        and all(c.shape == (len(ids),) and c.dtype.kind != "V" for c in [ids, *columns.values()])
        and (targets is None) == (target is None)
        and (targets is None or (len(targets) == len(ids) and targets.dtype.kind in "if"))
    ):
        raise ValueError("its labels do not agree")
    labels = Labels(ids, columns, manifest["id_column"], target, targets, manifest["categories"])
    labels.check_names()
    return labels


def _cells(name: str, arrays: dict[str, Array]) -> Array:
    if STARTS_PREFIX + name not in arrays:
        return arrays[name]
    flat, starts = arrays[name].tobytes(), _starts(name, arrays).tolist()
    return np.array([flat[start:end] for start, end in pairwise(starts)], object)


def _starts(name: str, arrays: dict[str, Array]) -> Array:
    starts = arrays[STARTS_PREFIX + name]
    if (starts.dtype, starts.ndim, arrays[name].ndim) != (np.dtype(np.int64), 1, 1):
        raise ValueError("an array of an unknown shape")
    if starts[0] != 0 or (np.diff(starts) < 0).any() or starts[-1] > len(arrays[name]):
        raise ValueError("a row lies outside its array")
    return starts


def check_bounds(contents: Contents, part_sizes: list[int]) -> None:
    """Raises ValueError unless each payload lies within its file and has a possible shape."""
    sizes, index = np.array(part_sizes, np.uint64), contents.index
    offset, length, lead, trail = (index[name] for name in ("offset", "length", "lead", "trail"))
    if (
        max(offset.max(), length.max()) >= 2**56  # so that the sums below cannot overflow
        or (lead > offset).any()
        or (offset + length + trail > sizes[index["part"]]).any()
        or (lead + length + trail).sum(dtype=float) > sizes.sum(dtype=float)
    ):
        raise ValueError("a row lies outside its file")
    for start, end, side in (("left", "right", "width"), ("top", "bottom", "height")):
        is_empty = (index[end] <= index[start]) & (index[start] > 0)
        if (is_empty | (index[end] > index[f"source_{side}"])).any():
            raise ValueError("a region lies outside its image")
    for field, entries in zip(contents.schema, index.T, strict=True):
        height, width = entries["height"].astype(np.int64), entries["width"].astype(np.int64)
        decoded = height * width * field.pixel_bytes
        stored = entries["length"].astype(np.int64)
        sides = np.append(height[width != 1] if field.holds_items else height, width)
        if (
            sides.min() < 1
            or sides.max() > limits.OUTPUT_SIDE
            or decoded.max() > limits.ROW_BYTES
            or (field.size and ((height != field.size[0]) | (width != field.size[1])).any())
            or (stored != decoded if field.encoding == "raw" else stored == 0).any()
        ):
            raise ValueError("a row is not of its field's shape")


def same_to_a_reader(first: Contents, second: Contents) -> bool:
    """Whether both hold the same samples and labels, wherever their bytes lie."""

    def essence(contents: Contents) -> Any:
        arrays = arrays_of(contents)
        arrays.pop("signatures", None)
        index = arrays.pop("rows")
        arrays |= {name: index[name] for name in ("checksum", "source", "conversions")}
        return manifest_of(contents, arrays, {}) | {
            "libraries": None,
            "inside_source": contents.inside_source,
            "order": list(arrays),
        }

    return bool(essence(first) == essence(second))
