"""The options that decide what is stored for each image and its mask.

They read as None when they were not given, since `--like` or a resized folder then supplies them.
"""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Any

from pipeprep.config.kinds import (
    ANNOTATIONS,
    BANDS,
    FUNCTION,
    NAMES,
    SIZE,
    WINDOW,
    one_of,
    path,
    text,
    whole,
)
from pipeprep.config.option import (
    DataFrame,
    Frame,
    Group,
    Heading,
    Kind,
    Location,
    Option,
    frozen,
    switch,
)
from pipeprep.model.recipe import CHOICES, CROPS, Recipe

Size = int | str | tuple[int, int]
Function = str | Callable[[Any], Any]
_PAIR = re.compile(r"(-?[0-9]+)\s*=\s*(-?[0-9]+)")


def pairs_in(text: str) -> list[tuple[int, int]] | None:
    """The pairs of a text such as `255=1,-1=255`; None if it has anything else."""
    if _PAIR.sub("", text).replace(",", "").replace(";", "").strip():
        return None
    return [(int(old), int(new)) for old, new in _PAIR.findall(text)]


def _pairs_or_file(value: Any) -> str:
    """A mapping, or one pair of a list, becomes the text that a shell would give."""
    is_text = isinstance(value, str | os.PathLike)
    if not is_text:
        pairs = value.items() if isinstance(value, Mapping) else [value]
        value = ",".join(f"{old}={new}" for old, new in pairs)
    given: str = path("FILE").parse(value)
    may_be_file = is_text and ("=" not in given or "/" in given or os.path.exists(given))
    if not (pairs_in(given) or may_be_file):
        raise ValueError
    return given


_PAIRS = Kind(_pairs_or_file, "pairs of whole numbers such as 255=1,-1=255, or a file", "PAIRS")


@frozen
class PixelOptions(Group):
    heading = Heading.PIXELS

    _: KW_ONLY
    size: Option[Size | Sequence[Size], tuple[tuple[int, int], ...]] = Option(
        "Resize each image to N by N pixels, or to HEIGHTxWIDTH, as in 192x256. For several "
        "sizes, repeat it and put {size} in the output's name.",
        SIZE,
        repeats=True,
    )
    fit: Option[str, str | None] = Option(
        "How an image of another shape gets the size: crop keeps its centre, pad adds black, and "
        "stretch distorts it. shorter and longer set that side only, and keep the shape. "
        "Default: crop, or stretch with masks or boxes.",
        one_of(CHOICES["fit"]),
    )
    filter: Option[str, str | None] = Option(
        "Resample with bicubic (the default), bilinear, lanczos, nearest or box. The last two "
        "turn on --exact.",
        one_of(CHOICES["filter"]),
    )
    exact: Option[bool, bool] = switch("Give exactly the pixels that Pillow would. This is slower.")
    enlarge: Option[bool, bool] = switch(
        "Allow a larger size than the source's, where that is a resized folder or a store."
    )
    mode: Option[str, str | None] = Option(
        "Store images as rgb (the default), gray or rgba.", one_of(CHOICES["mode"])
    )
    dtype: Option[str, str | None] = Option(
        "Store values as uint8 or uint16, or from 0 to 1 as float16 or float32. Default: uint8, "
        "or uint16 if every image has 16 bits.",
        one_of(CHOICES["dtype"]),
    )
    no_exif: Option[bool, bool] = switch("Do not turn photos upright by their EXIF tag.")
    no_icc: Option[bool, bool] = switch("Do not convert colour profiles to sRGB.")
    transform: Option[Function, Function | None] = Option(
        "Call your own function, given as module:function, on each resized array.", FUNCTION
    )


def _share(value: Any) -> float:
    if isinstance(value, bool) or not 0 <= float(value) <= 10:
        raise ValueError
    return float(value)


@frozen
class PartOptions(Group):
    heading = Heading.PARTS

    _: KW_ONLY
    crop: Option[str, str | None] = Option(
        "What to cut out before the resize: content (the picture without its plain border) or "
        "boxes (a row for each of --boxes, with its class as the target).",
        one_of(CROPS),
    )
    margin: Option[float, float | None] = Option(
        "With --crop boxes, add this share of a box's width and height on each side, as in 0.1.",
        Kind(_share, "a number from 0 to 10, such as 0.1", "SHARE"),
    )
    tile: Option[Size, tuple[int, int] | None] = Option(
        "Cut each image into tiles of N by N pixels, or HEIGHTxWIDTH, with a row for each. With "
        "--crop content, blank tiles are left out.",
        SIZE,
    )
    overlap: Option[int, int | None] = Option(
        "The pixels that neighbouring tiles share. Default: 0.", whole(0)
    )


@frozen
class StorageOptions(Group):
    heading = Heading.STORAGE

    _: KW_ONLY
    encoding: Option[str, str | None] = Option(
        "Store images as raw (fastest to read), jpeg (small) or png (lossless). resize writes "
        "jpeg, png or webp. Default: raw in .h5 and .npy; otherwise jpeg, or png where JPEG "
        "cannot hold the pixels.",
        one_of(CHOICES["encoding"]),
    )
    quality: Option[int, int | None] = Option(
        f"The quality of jpeg and webp, from 1 to 100. Default: {Recipe.quality}.", whole(1, 100)
    )


@frozen
class MaskOptions(Group):
    heading = Heading.MASKS

    _: KW_ONLY
    masks: Option[Location, str | None] = Option(
        "A folder with a mask file named like each image, a COCO JSON file, or a column of a "
        "source such as Parquet.",
        path("SOURCE"),
    )
    mask_pattern: Option[str, str | None] = Option(
        "Which files are masks, under --masks or else under the source, as in '{id}_gt*'. Each "
        "belongs to the image with the same {id}, or the same values in --pattern. Several are "
        "merged, or become planes with {class}. Default: '{id}'.",
        text("PATTERN"),
    )
    mask_suffix: Option[str, str | None] = Option(
        "How the masks' names end: _mask pairs a.jpg with a_mask.png.",
        text("TEXT"),
    )
    mask_threshold: Option[int, int | None] = Option(
        "Store 1 where a mask is at least N, and 0 elsewhere. For masks of 0 and 255, give 128.",
        whole(1, 65535),
    )
    mask_colors: Option[Location, str | None] = Option(
        "Turn colour masks into class numbers. The file has a line `R G B name` for each class, "
        "from class 0.",
        path("FILE"),
    )
    mask_map: Option[Location | Mapping[int, int] | Sequence[Location], tuple[str, ...]] = Option(
        "Replace mask values by OLD=NEW pairs, as in 255=1,-1=255, or by a file of them. Other "
        "values stay. 255=255 confirms that 255 is meant.",
        _PAIRS,
        repeats=True,
    )
    mask_pad: Option[int, int | None] = Option(
        "The mask's value where --fit pad adds a border. Default: 0.", whole(0, 65535)
    )
    mask_frame: Option[str, str | None] = Option(
        "For photos that an EXIF tag turns: whether their masks or boxes were drawn on the stored "
        "or the upright picture.",
        one_of(("stored", "upright")),
    )
    rle: Option[str, str | None] = Option(
        "Take run-length masks from this column of the table. It needs --rle-order.", text("COL")
    )
    rle_order: Option[str, str | None] = Option(
        "Whether the runs count pixels down the columns or along the rows.",
        one_of(("columns", "rows")),
    )
    rle_relative: Option[bool, bool] = switch(
        "Each run's start counts from the end of the run before, and the first from 0."
    )
    rle_class: Option[str, str | None] = Option(
        "The column with each run's class. Each class gets a mask plane of its own.", text("COL")
    )


@frozen
class BoxOptions(Group):
    heading = Heading.BOXES

    _: KW_ONLY
    boxes: Option[Location | DataFrame, str | Frame | None] = Option(
        "A COCO JSON file, a folder of VOC XML or YOLO text files, or a table with a row for each "
        "box.",
        ANNOTATIONS,
    )
    box_columns: Option[str | Sequence[str], tuple[str, ...]] = Option(
        "The table's four columns with a box's numbers, or the one that has all four. Default: "
        "found by name, as xmin,ymin,xmax,ymax is.",
        NAMES,
        default=(),
    )
    box_format: Option[str, str | None] = Option(
        "What the numbers are, where their names do not say: xyxy (two corners), xywh (the top "
        "left corner and the size) or cxcywh (the centre and the size).",
        one_of(("xyxy", "xywh", "cxcywh")),
    )
    box_class: Option[str, str | None] = Option(
        "The table's column with each box's class, or the word none for a single class. Default: "
        "the one called class, label or category.",
        text("COL"),
    )


@frozen
class ScanOptions(Group):
    heading = Heading.SCANS

    _: KW_ONLY
    window: Option[str | Sequence[str], tuple[str, ...]] = Option(
        "The range of values to show from black to white, as in 40:400, or minmax for each "
        "image's own range. Repeat it to get a channel for each. With --dtype float32, the word "
        "none keeps the values as they are. Default for DICOM: the file's own window.",
        WINDOW,
        repeats=True,
    )
    bands: Option[int | str | Sequence[int], tuple[int, ...] | str | None] = Option(
        "Keep these bands or channel pages of a TIFF, counted from 1, as in 4,3,2; or all.", BANDS
    )
    channels: Option[str | Sequence[str], tuple[str, ...] | None] = Option(
        "Make one image from several files: red,green stacks ID_red.png and ID_green.png.", NAMES
    )
    decode: Option[Function, Function | None] = Option(
        "Read any other format with your own module:function, from a file's bytes to an array.",
        FUNCTION,
    )
