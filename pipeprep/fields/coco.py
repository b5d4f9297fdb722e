"""A COCO JSON file as columns, for the fields that come from one."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeprep.files import urls
from pipeprep.files.locations import read_file
from pipeprep.model import limits
from pipeprep.model.arrays import Array
from pipeprep.model.errors import DataError
from pipeprep.model.wording import printable
from pipeprep.tables.readers.contract import TableFile

_LAYOUT = (
    "COCO has `images` with an id and a file_name, `categories` with an id and a name, and "
    "`annotations` with an image_id and a category_id."
)


@dataclass(frozen=True)
class Coco:
    label: str
    names: list[str]  # of the images' files
    sizes: Array  # (N, 2): their stated height and width, or 0
    categories: dict[int, str]  # by rising id; no two have the same name
    # The rest has an entry for each annotation, in the file's order.
    owners: Array  # the place of its image in `names`
    category_ids: Array
    is_crowd: Array
    bboxes: Array  # (K, 4), with NaN where there is none
    outlines: list[Any]  # an array for each polygon, a dict of runs, or None


def is_coco(location: object) -> bool:
    return isinstance(location, str) and urls.redacted(location).lower().endswith(".json")


def read_coco(location: str, text_encoding: str | None, with_outlines: bool = False) -> Coco:
    """Outlines are most of a file, so they are dropped or made compact as it is parsed."""

    def compact(entry: dict[str, Any]) -> dict[str, Any]:
        outline = entry.pop("segmentation", None)
        if with_outlines and outline:
            is_runs = isinstance(outline, dict)
            entry["outline"] = outline if is_runs else [np.array(one, float) for one in outline]
        return entry

    label, limit = urls.redacted(location), limits.COCO_FILE_BYTES
    text = TableFile(label, read_file(location, limit, text_encoding), text_encoding).text
    try:
        return _columns(label, json.loads(text, object_hook=compact))
    except json.JSONDecodeError as error:
        raise DataError(
            f"{label}, line {error.lineno}: {error.msg}",
            advice="If it was cut short, download it again. Name JSON Lines `.jsonl`.",
        ) from None
    except KeyError as error:
        raise DataError(f"{label} lacks a {printable(str(error))}", advice=_LAYOUT) from None
    except (TypeError, ValueError, AttributeError, OverflowError, RecursionError):
        raise DataError(f"{label} is not laid out as COCO is", advice=_LAYOUT) from None


def _columns(label: str, document: dict[str, Any]) -> Coco:
    images, annotations = document["images"], document["annotations"]
    categories = sorted((int(one["id"]), str(one["name"])) for one in document["categories"])
    image_ids = [str(one["id"]) for one in images]
    owner_ids = [str(one["image_id"]) for one in annotations]
    category_ids = [int(one["category_id"]) for one in annotations]
    _check_ids(label, "image", image_ids, owner_ids)
    _check_ids(label, "category", [number for number, _ in categories], category_ids)
    places = {image_id: place for place, image_id in enumerate(image_ids)}
    uses = Counter(name for _, name in categories)
    sizes = [(one.get("height") or 0, one.get("width") or 0) for one in images]
    bboxes = [one.get("bbox") or () for one in annotations]
    return Coco(
        label,
        [str(one["file_name"]) for one in images],
        np.array(sizes, float).reshape(-1, 2),
        {number: name if uses[name] == 1 else f"{name} ({number})" for number, name in categories},
        np.array([places[image_id] for image_id in owner_ids], np.int64),
        np.array(category_ids, np.int64),
        np.array([int(one.get("iscrowd") or 0) for one in annotations], bool),
        np.array([one if len(one) == 4 else [np.nan] * 4 for one in bboxes], float).reshape(-1, 4),
        [one.get("outline") for one in annotations],
    )


def _check_ids(label: str, noun: str, listed: list[Any], used: list[Any]) -> None:
    if repeated := [key for key, count in Counter(listed).items() if count > 1]:
        raise DataError(f"{label} has the {noun} id {repeated[0]!r} twice; renumber one")
    if unknown := set(used).difference(listed):
        raise DataError(
            f"{label} has annotations with the {noun}_id {min(unknown)!r}, and no such {noun}",
            advice=f"Add the {noun}, or remove those annotations.",
        )
