"""What --like takes from a store: its recipe, fields, classes and column types.

`info --json` prints this under the key `like`. A store that is given to --like goes through the
same description, so that the two cannot give different results.
"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from pipeprep.files import urls
from pipeprep.files.locations import read_file
from pipeprep.model import conversions, limits
from pipeprep.model.arrays import is_text
from pipeprep.model.errors import UsageError
from pipeprep.model.labels import Labels, Target
from pipeprep.model.recipe import Recipe
from pipeprep.model.schema import INDEX_ENTRY, Field
from pipeprep.store.contents import Contents
from pipeprep.store.opening import is_store_name, local_store, open_whole

_COLUMN_TYPES = {"text": "S1", "i": "<i8", "f": "<f8"}
_TARGET_KINDS = ("class", "real", "multi-label", "vector", "columns")


def description_of(contents: Contents) -> dict[str, Any]:
    labels = contents.labels
    return {
        "steps": [step.to_json() for step in contents.steps],
        "fields": [asdict(field) for field in contents.schema],
        "target": labels.target and asdict(labels.target),
        "target_shape": None if labels.targets is None else list(labels.targets.shape[1:]),
        "columns": {
            name: "text" if is_text(cells) else cells.dtype.kind
            for name, cells in labels.columns.items()
        },
        "categories": labels.categories,
        "conversions": conversions.union(contents.rows["conversions"]) & conversions.NEARLY_BLANK,
        **{name: value for name, value in contents.options.items() if name == "pattern"},
    }


def read_like(location: str) -> Contents:
    label = urls.redacted(location)
    if is_store_name(Path(label)):
        return _described(description_of(open_whole(local_store(location)).contents))
    if not Path(location).is_dir():
        data = read_file(location, limits.MANIFEST_BYTES)
        try:
            return _described(json.loads(data)["like"])
        except UsageError:  # Its recipe is not valid, and this error says why.
            raise
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            pass
    raise UsageError(
        f"--like {label} is neither a store nor what `pipeprep info --json` prints",
        advice="Make the file with: pipeprep info train.h5 --json > train.json",
    )


def _described(given: dict[str, Any]) -> Contents:
    steps = Recipe.chain_from_json(given["steps"])
    schema = tuple(map(Field.from_json, given["fields"]))
    target = Target(**given["target"]) if given["target"] else None
    if target and not (target.kind in _TARGET_KINDS and target.columns):
        raise ValueError("its labels do not agree")
    steps[-1].check_shape((*(schema[0].size or (1, 1)), schema[0].depth))
    # The result has one blank row, so that its arrays have the store's types and shapes.
    columns = {name: np.zeros(1, _COLUMN_TYPES[kind]) for name, kind in given["columns"].items()}
    targets = np.zeros((1, *given["target_shape"])) if target else None
    labels = Labels(np.zeros(1, "S1"), columns, None, target, targets, given["categories"])
    labels.check_names()
    options = {"pattern": str(given["pattern"])} if "pattern" in given else {}
    index = np.zeros((1, len(schema)), INDEX_ENTRY)
    # `prepare` takes a nearly blank slice only if the store has one.
    index["conversions"] = given.get("conversions", 0) & conversions.NEARLY_BLANK
    return Contents(steps, schema, labels, index, options=options)
