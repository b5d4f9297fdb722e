"""Reading format version 1: each function returns what version 2 would have held.

Version 1 had one field of one shape, and did not record the size of the originals.
"""

from dataclasses import asdict
from typing import Any

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.recipe import Recipe
from pipeprep.model.schema import STORED_ENTRY, Field, split_into_planes

_MEMBERS = "part offset length lead trail frame checksum source conversions".split()
# What a manifest's "row" stands for as the type of an array.
ROW = np.dtype([(name, "<u8") for name in _MEMBERS])


def upgraded_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    height, width, _ = manifest["shape"]
    image = Field.of_image(Recipe.chain_from_json(manifest["steps"])[-1], (height, width))
    return {"fields": [asdict(image)], "streams": [], "options": {}} | manifest


def upgraded_index(rows: Array, manifest: dict[str, Any]) -> Array:
    index = np.zeros((len(rows), 1), STORED_ENTRY)
    for name in _MEMBERS:
        index[name][:, 0] = rows[name]
    index["height"], index["width"], _ = manifest["shape"]
    return index


def upgraded_record(record: dict[str, Any]) -> dict[str, Any]:
    """The record of a resized folder. Where the files' sizes vary, they are given as 0."""
    recipe = Recipe.chain_from_json(record["steps"])[-1]
    image = Field.of_image(recipe, recipe.size)
    height, width = image.size or (0, 0)
    return record | {
        "fields": [asdict(field) for field in split_into_planes(image, recipe.channels)],
        "files": {
            name: f"{line} {height:x} {width:x} 0 0" for name, line in record["files"].items()
        },
    }
