"""Boxes as a kind of field. What only packing needs is loaded on first use."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeprep.fields.boxes import edges
from pipeprep.fields.boxes.showing import boxes_overview, with_boxes
from pipeprep.fields.kind import FieldKind, FieldOverview
from pipeprep.fields.view import FieldView
from pipeprep.model.arrays import Array, text_array
from pipeprep.model.errors import Fault, UsageError
from pipeprep.model.geometry import Geometry, Size
from pipeprep.model.schema import Field
from pipeprep.model.wording import counted, listed
from pipeprep.store.formats.contract import Stored

if TYPE_CHECKING:
    from PIL.Image import Image

    from pipeprep.config.settings import BuildSettings, VerifySettings
    from pipeprep.fields.source import FieldFiles, FieldSource, Inputs
    from pipeprep.store.contents import Contents
    from pipeprep.tables.merge import Table


class BoxKind(FieldKind):
    name = plural = "boxes"
    default_fit = "stretch"
    has_classes = has_items = in_batches = True

    @classmethod
    def source_for(cls, given: "Inputs") -> "FieldSource | None":
        from pipeprep.fields.boxes.source import boxes_for

        return boxes_for(given)

    @classmethod
    def refuse_options(cls, settings: "BuildSettings") -> None:
        from pipeprep.fields.boxes.source import refuse_options

        refuse_options(settings, "the original images; a source store's boxes come as they are")

    @classmethod
    def recorded_source(
        cls, how_found: dict[str, Any] | None, source: str, settings: "VerifySettings"
    ) -> "FieldFiles | None":
        from pipeprep.fields.boxes.source import recorded_boxes

        return recorded_boxes(how_found, source, settings)

    @classmethod
    def table_changes(
        cls, contents: "Contents", how_found: dict[str, Any], table: "Table"
    ) -> tuple[list[Fault], list[str]]:
        from pipeprep.fields.boxes.source import box_changes

        changes = box_changes(contents, how_found, table) if how_found["columns"] else []
        return changes, [name for name in how_found["columns"] if name in table.columns]

    @classmethod
    def fitted(cls, field: Field, values: Array, geometry: Geometry) -> Array:
        return edges.fitted(values[:, 0], geometry)[:, None]

    @classmethod
    def classes_in(cls, field: Field, values: Array) -> Array:
        return np.unique(values[:, 0, 4]).astype(np.int64)

    @classmethod
    def probe(cls, image: Array) -> Array:
        height, width = image.shape[:2]
        shares = np.array([[0.1, 0.2, 0.6, 0.5, 0], [0.5, 0.3, 0.8, 0.9, 0]])
        return np.array(shares * (width, height, width, height, 1), np.float32)

    @classmethod
    def in_words(cls, field: Field, entries: Array) -> str:
        classes = field.options["classes"]
        words = f"{entries['height'].sum():,} of {counted(len(classes), 'class', 'classes')}"
        clipped = int((entries["conversions"] >> edges.CLIPPED_SHIFT).sum())
        return f"{words} ({listed(classes, 4)})" + f"; {clipped:,} clipped" * bool(clipped)

    @classmethod
    def overview(cls, field: Field, rows: Iterable[Array]) -> FieldOverview:
        return boxes_overview(field, rows)

    @classmethod
    def drawn(cls, field: Field, values: Array, tile: "Image", size: Size) -> "Image":
        return with_boxes(tile, values[:, 0], size, field.options["classes"])

    @classmethod
    def record_features(cls, field: Field, values: Array, size: Size) -> dict[str, Array]:
        """Those of TensorFlow's Object Detection API, whose class 0 is the background."""
        boxes, (height, width) = values[:, 0], size
        numbers, classes = boxes[:, 4].astype(np.int64), field.options["classes"]
        return {
            "image/height": np.array([height]),
            "image/width": np.array([width]),
            "image/object/bbox/xmin": boxes[:, 0] / width,
            "image/object/bbox/ymin": boxes[:, 1] / height,
            "image/object/bbox/xmax": boxes[:, 2] / width,
            "image/object/bbox/ymax": boxes[:, 3] / height,
            "image/object/class/label": numbers + 1,
            "image/object/class/text": text_array([classes[number] for number in numbers]),
        }

    @classmethod
    def moved(cls, field: Field, items: Array, matrix: Array, size: Size) -> Array:
        return edges.moved(items, matrix, size)

    @classmethod
    def moved_in_graph(cls, field: Field, items: Any, matrix: Any, size: Size, tf: Any) -> Any:
        return edges.scaled_in_graph(items, matrix, size, tf)

    @classmethod
    def collated(cls, field: Field, values: Any, as_whole: Callable[[Any], Any]) -> Any:
        return {"boxes": values[..., :4], "labels": as_whole(values[..., 4])}

    @classmethod
    def to_albumentations(cls, field: Field, values: Array, pipeline: Any) -> dict[str, Any]:
        """The class travels as a fifth column, whichever lists of labels the pipeline wants."""
        processor = getattr(pipeline, "processors", {}).get("bboxes")
        if not processor or processor.params.format != "pascal_voc":
            raise UsageError(
                'boxes need a pipeline of A.Compose(..., bbox_params=A.BboxParams("pascal_voc"))'
            )
        return {"bboxes": values} | dict.fromkeys(processor.params.label_fields or (), values[:, 4])

    @classmethod
    def from_albumentations(cls, field: Field, result: dict[str, Any]) -> Any:
        return np.asarray(result["bboxes"], np.float32).reshape(-1, field.depth)

    @classmethod
    def check_joined(cls, field: Field, stores: Sequence[Stored]) -> None:
        fields = (own for one in stores for own in one.contents.schema if own.name == field.name)
        if len(lists := {tuple(own.options["classes"]) for own in fields}) > 1:
            raise UsageError(
                f"their boxes differ in classes: {' against '.join(map(listed, sorted(lists)))}",
                advice="Pack the others --like the one that has every class.",
            )

    @classmethod
    def restore(cls, values: Any, geometries: Sequence[Geometry]) -> Array:
        boxes = np.asarray(values)
        if boxes.shape == (0,):
            boxes = boxes.reshape(0, 4)
        if boxes.ndim != 2 or boxes.shape[1] < 4 or boxes.dtype.kind not in "iuf":
            raise UsageError(
                f"restore_boxes takes (K, 4) numbers, or more columns, not {boxes.dtype} "
                f"{boxes.shape}"
            )
        return edges.restored(boxes, geometries)


class Boxes(FieldView):
    """A store's boxes, indexed as the store is. Several rows come as a list.

        left, top, right, bottom, number = store.boxes[7][0]

    Those of one row are float32 (K, 5): the edges in the stored row's pixels, and the class.
    """

    @property
    def classes(self) -> list[str]:
        """The name of each class, from 0."""
        return list(self._field.options["classes"])

    def __repr__(self) -> str:
        return f"<Boxes of {counted(len(self), 'image')}: {listed(self.classes, 4)}>"
