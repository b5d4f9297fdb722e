"""What a store holds besides its payloads, whatever the format: the manifest and its arrays."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from pipeprep.model import limits
from pipeprep.model.arrays import Array, checksum
from pipeprep.model.errors import Fault
from pipeprep.model.labels import Labels, Target
from pipeprep.model.recipe import Recipe, Shape, Steps

# Where a row is: its payload is `length` bytes at `offset` in file number `part`, with `lead`
# bytes of the format's own before it and `trail` after. `frame` is the checksum of those.
PLACE_FIELDS = ("part", "offset", "length", "lead", "trail", "frame")
# What a row is: the hashes of its payload and of its source, and its conversion bits.
CONTENT_FIELDS = ("checksum", "source", "conversions")
ROW = np.dtype([(name, "<u8") for name in PLACE_FIELDS + CONTENT_FIELDS])
COLUMN_PREFIX = "labels/"


@dataclass(frozen=True)
class Contents:
    steps: Steps
    shape: Shape
    labels: Labels
    rows: Array
    source_bytes: int = 0
    skipped: list[Fault] = field(default_factory=list)
    left_out: Array = field(default_factory=lambda: np.zeros(0, np.uint64))
    folds: dict[str, Any] | None = None  # how pipeprep drew the fold column, if it did
    shards: int | None = None  # as asked for
    libraries: dict[str, str] = field(default_factory=dict)

    @property
    def recipe(self) -> Recipe:
        return self.steps[-1]

    def arrays(self) -> dict[str, Array]:
        labels = self.labels
        arrays = {"ids": labels.ids, "rows": self.rows, "left_out": self.left_out}
        if labels.targets is not None:
            arrays["targets"] = labels.targets
        return arrays | {COLUMN_PREFIX + name: cells for name, cells in labels.columns.items()}

    def manifest(self, offsets: dict[str, int]) -> dict[str, Any]:
        """`offsets` says where the format has put each array."""
        target = self.labels.target
        return {
            "count": len(self.rows),
            "shape": list(self.shape),
            "steps": [step.to_json() for step in self.steps],
            "id_column": self.labels.id_column,
            "target": target and vars(target),
            "categories": self.labels.categories,
            "folds": self.folds,
            "shards": self.shards,
            "source_bytes": self.source_bytes,
            "skipped": [[fault.name, fault.cause] for fault in self.skipped],
            "libraries": self.libraries,
            "arrays": {
                name: {
                    "dtype": "row" if array.dtype == ROW else array.dtype.str,
                    "shape": list(array.shape),
                    "offset": offsets.get(name, 0),
                    "checksum": checksum(array),
                }
                for name, array in self.arrays().items()
            },
        }

    def same_as(self, other: "Contents") -> bool:
        """Whether a reader could tell no difference, wherever the bytes lie."""

        def essence(contents: Contents) -> dict[str, Any]:
            manifest = contents.manifest({})
            manifest["arrays"]["rows"] = [checksum(contents.rows[name]) for name in CONTENT_FIELDS]
            return manifest | {"libraries": list(manifest["arrays"])}

        return essence(self) == essence(other)

    @classmethod
    def from_manifest(cls, manifest: dict[str, Any], arrays: dict[str, Array]) -> Self:
        """Raises ValueError and its kin on anything that pipeprep would not have written."""
        steps = Recipe.chain_from_json(manifest["steps"])
        height, width, depth = manifest["shape"]
        steps[-1].check_shape((height, width, depth))
        columns = {
            name.removeprefix(COLUMN_PREFIX): cells
            for name, cells in arrays.items()
            if name.startswith(COLUMN_PREFIX)
        }
        ids, rows, targets = arrays["ids"], arrays["rows"], arrays.get("targets")
        target = manifest["target"] and Target(**manifest["target"])
        lists = [*manifest["categories"].values()]
        lists += [target.columns, target.classes or []] if target else []
        if not (
            0 < len(rows) == manifest["count"]
            and depth == steps[-1].depth <= limits.CHANNELS
            and steps[-1].encoding != "webp"
            and (rows.dtype, rows.ndim, ids.dtype.kind) == (ROW, 1, "S")
            and all(c.shape == rows.shape and c.dtype != ROW for c in [ids, *columns.values()])
            and (targets is None) == (target is None)
            and (targets is None or (len(targets) == len(rows) and targets.dtype.kind in "if"))
            and all(type(names) is list and set(map(type, names)) <= {str} for names in lists)
        ):
            raise ValueError("its parts do not agree")
        return cls(
            steps,
            (height, width, depth),
            Labels(ids, columns, manifest["id_column"], target, targets, manifest["categories"]),
            rows,
            int(manifest["source_bytes"]),
            [Fault(str(name), str(cause)) for name, cause in manifest["skipped"]],
            arrays["left_out"],
            manifest["folds"] and dict(manifest["folds"]),
            manifest["shards"],
            dict(manifest["libraries"]),
        )
