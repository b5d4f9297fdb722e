"""A folder with a file for each image, named like it: Pascal VOC's XML, or YOLO's text."""

import math
import posixpath
from collections.abc import Callable
from dataclasses import replace
from itertools import compress
from typing import NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from pipeprep.fields.boxes.annotations import Annotations, numbered
from pipeprep.fields.boxes.yolo_names import class_names
from pipeprep.files.tree import File, Tree
from pipeprep.model import limits
from pipeprep.model.arrays import Array
from pipeprep.model.errors import DataError, Fault
from pipeprep.model.wording import byte_size, counted, listed
from pipeprep.system.read_ahead import read_ahead
from pipeprep.tables.readers.contract import TableFile, filled_lines


class _Parsed(NamedTuple):
    size: list[float]
    boxes: list[tuple[str, list[float]]]  # each one's class and numbers


def read_folder(
    tree: Tree, text_encoding: str | None, are_images: Callable[[list[str]], Array]
) -> Annotations:
    """A file that is named like no image and cannot be parsed, such as a README, is passed over."""
    everything = [file for file, _ in tree.walk()]
    files = [file for file in everything if file.name[-4:].lower() in _PARSERS]
    has_image = are_images([file.name[:-4] for file in files])
    suffixes = {file.name[-4:].lower() for file in compress(files, has_image)}
    if len(suffixes) > 1:
        raise DataError(
            f"{tree.label} has both VOC .xml and YOLO .txt files for these images",
            advice="Give --boxes a folder with only one of the two.",
        )
    if not suffixes:
        raise DataError(
            f"{tree.label} has no VOC .xml or YOLO .txt file that is named like an image",
            [Fault("it has:", listed((file.name for file in everything), 3) or "nothing")],
            "Name the folder that holds them, such as labels. Any folders below it must be the "
            "image's too. For COCO or a table, name the file.",
        )
    (suffix,) = suffixes
    needed = set(compress((file.name for file in files), has_image))
    files = [file for file in files if file.name.lower().endswith(suffix)]
    parsed, faults = {}, []
    threads = 0 if tree.sequential else tree.most_requests
    results = read_ahead(lambda file: _parsed(tree, file, text_encoding), files, threads=threads)
    for file, result in zip(files, results, strict=True):
        if isinstance(result, _Parsed):
            parsed[file.name] = result
        elif file.name in needed:
            faults.append(Fault(tree.path_of(file.name), result))
    if faults:
        headline = f"{counted(len(faults), 'file')} of boxes cannot be used"
        raise DataError(headline, sorted(faults, key=str), "Correct them.")
    found = _joined(tree.label, {name: parsed[name] for name in sorted(parsed)})
    if suffix == ".xml":
        return found
    names, where = class_names(tree, everything, text_encoding)
    if names and len(unnamed := np.unique(found.owners[found.class_of >= len(names)])):
        raise DataError(
            f"{where} names {counted(len(names), 'class', 'classes')}, counted from 0",
            [Fault(tree.path_of(found.files[k]), "has a higher number") for k in unnamed],
            "Add the missing names, or correct the numbers.",
        )
    return replace(found, classes=names or found.classes, box_format="cxcywh", in_fractions=True)


def _parsed(tree: Tree, file: File, text_encoding: str | None) -> _Parsed | str:
    """Or why it cannot be."""
    if file.size > limits.BOX_FILE_BYTES:
        return f"is past the limit of {byte_size(limits.BOX_FILE_BYTES)}"
    try:
        data = tree.read(file)
    except OSError as error:
        return f"cannot be read: {error.strerror}"
    try:
        return _PARSERS[file.name[-4:].lower()](TableFile("its text", data, text_encoding))
    except (ValueError, DataError) as error:
        return " ".join(str(error).split())


def _joined(label: str, parsed: dict[str, _Parsed]) -> Annotations:
    boxes = [box for one in parsed.values() for box in one.boxes]
    classes, class_of = numbered(label, [name for name, _ in boxes])
    return Annotations(
        label,
        [posixpath.splitext(name)[0] for name in parsed],
        np.array([one.size for one in parsed.values()]),
        classes,
        "xyxy",
        np.repeat(np.arange(len(parsed)), [len(one.boxes) for one in parsed.values()]),
        np.array([numbers for _, numbers in boxes]).reshape(-1, 4),
        class_of,
        list(parsed),
    )


def _number(text: str | None, where: str) -> float:
    try:
        if math.isfinite(number := float(text or "")):
            return number
    except ValueError:
        pass
    raise ValueError(f"{where} has {text!r} for a number" if text else f"{where} is missing")


def _yolo(file: TableFile) -> _Parsed:
    boxes = []
    for line_number, line in filled_lines(file.text):
        where, words = f"line {line_number}", line.split()
        if len(words) != 5:
            raise ValueError(
                f"{where} has {counted(len(words), 'value')}, and a box has five with spaces "
                "between them: class, x, y, width and height. Cut off any key points or score, "
                "and replace a polygon with the box around it"
            )
        number, *box = (_number(word, where) for word in words)
        if number % 1 or not 0 <= number < limits.NUMBERED_CLASSES:
            raise ValueError(f"{where} starts with {words[0]}, and not with a class number")
        boxes.append((str(int(number)), box))
    return _Parsed([0, 0], boxes)


def _voc(file: TableFile) -> _Parsed:
    root, boxes = _xml(file.text.lstrip() if file.text_encoding else file.data.lstrip()), []
    if root.tag != "annotation":
        raise ValueError(f"it is <{root.tag}>, and not VOC's <annotation>")
    # Only the objects themselves: a person's hands and head are <part>s with boxes of their own.
    for count, one in enumerate(root.findall("object"), 1):
        if not (name := one.findtext("name", "").strip()):
            raise ValueError(f"object {count} has no <name>")
        edges = [
            _number(one.findtext(f"bndbox/{edge}"), f"<{edge}> of object {count}")
            for edge in ("xmin", "ymin", "xmax", "ymax")
        ]
        boxes.append((name, edges))
    if len(boxes) < sum(1 for _ in root.iter("object")):
        raise ValueError("it has an <object> that is not directly in <annotation>")
    sides = (root.findtext(f"size/{side}", "").strip() for side in ("height", "width"))
    return _Parsed([_number(side or "0", "<size>") for side in sides], boxes)


def _xml(content: str | bytes) -> Element:
    def refuse(*_: object) -> None:
        raise ValueError("it declares an entity, and those are not expanded")

    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse
    try:
        parser.Parse(content, True)
    except (expat.ExpatError, LookupError) as error:
        raise ValueError(f"it is not XML, or needs --text-encoding: {error}") from None
    return builder.close()


_PARSERS = {".xml": _voc, ".txt": _yolo}
