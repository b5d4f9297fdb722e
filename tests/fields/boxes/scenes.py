"""Images of rectangles, each in the channel of its class, and their boxes in every format."""

import json

import numpy as np
from PIL import Image

from tests.drawing import put

WIDTH, HEIGHT = 96, 64
CLASSES = ["ant", "bee", "cow"]
SCENES = {
    "a": [[8, 4, 40, 28, 0], [48, 32, 88, 60, 2]],
    "b": [],
    "c": [[30, 16, 66, 48, 1]],
    "d": [[20, 8, 50, 56, 2], [40, 20, 76, 40, 0], [60, 2, 96, 30, 1]],
}


def picture(boxes, width=WIDTH, height=HEIGHT):
    pixels = np.zeros((height, width, 3), np.uint8)
    for left, top, right, bottom, number in boxes:
        pixels[top:bottom, left:right, number] = 255
    return Image.fromarray(pixels)


def put_images(scenes=SCENES, folder="images"):
    for name, boxes in scenes.items():
        put(f"{folder}/{name}.png", picture(boxes))


def coco(scenes=SCENES, path="boxes.json", size=(WIDTH, HEIGHT), change=lambda document: None):
    """Neither its ids nor its order are those of the images and classes."""
    document = {
        "images": [
            {"id": 50 - k, "file_name": f"{name}.png", "width": size[0], "height": size[1]}
            for k, name in enumerate(scenes)
        ][::-1],
        "categories": [{"id": 3 * k + 1, "name": name} for k, name in enumerate(CLASSES)][::-1],
        "annotations": [
            {"image_id": 50 - k, "category_id": 3 * c + 1, "bbox": [x, y, right - x, bottom - y]}
            for k, boxes in enumerate(scenes.values())
            for x, y, right, bottom, c in boxes
        ],
    }
    change(document)
    return str(put(path, json.dumps(document)))


def voc(scenes=SCENES, folder="xml", size=(WIDTH, HEIGHT)):
    hand = "<part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part>"
    for name, boxes in scenes.items():
        objects = "".join(
            f"<object>{hand}<name>{CLASSES[c]}</name><bndbox><xmax>{right}</xmax><xmin>{x}</xmin>"
            f"<ymin>{y}</ymin><ymax>{bottom}</ymax></bndbox></object>"
            for x, y, right, bottom, c in boxes
        )
        stated = "<size><width>{}</width><height>{}</height></size>".format(*size)
        put(f"{folder}/{name}.xml", f"<annotation>{stated}{objects}</annotation>")
    return folder


def yolo(scenes=SCENES, folder="labels", size=(WIDTH, HEIGHT)):
    put("classes.txt", "\n".join(CLASSES))
    for name, boxes in scenes.items():
        lines = [
            [c, *np.divide([(x + right) / 2, (y + bottom) / 2, right - x, bottom - y], size * 2)]
            for x, y, right, bottom, c in boxes
        ]
        put(f"{folder}/{name}.txt", "".join(" ".join(map(str, line)) + "\n" for line in lines))
    return folder


def table(scenes=SCENES, path="boxes.csv", header="file,xmin,ymin,xmax,ymax,class"):
    rows = [
        ",".join(map(str, [name, *box[:4], CLASSES[box[4]]] if box else [name, *[""] * 5]))
        for name, boxes in scenes.items()
        for box in boxes or [None]
    ]
    return str(put(path, "\n".join([header, *rows])))


WRITERS = [coco, voc, yolo, table]


def check_boxes(store, scenes=SCENES, scale=(1, 1)):
    assert store.ids.tolist() == list(scenes)
    for ours, boxes in zip(store.boxes, scenes.values(), strict=True):
        assert ours.dtype == np.float32
        np.testing.assert_allclose(ours, np.reshape(boxes, (-1, 5)) * (*scale * 2, 1), atol=1e-3)


def seen_in(image):
    """The box of each class that an (H, W, 3) image shows."""
    found = {}
    for number in range(3):
        down, across = np.nonzero(np.asarray(image)[..., number] > 127)
        if len(down):
            found[number] = np.array([across.min(), down.min(), across.max() + 1, down.max() + 1])
    return found


def check_tight(image, boxes, tolerance=1.0):
    seen = seen_in(image)
    for *edges, number in np.asarray(boxes).tolist():
        np.testing.assert_allclose(edges, seen[int(number)], atol=tolerance)
