"""Draw a small detection task: find the ovals and the bricks.

It writes train/ with train.csv, and test/ with its answers in solution.csv.
"""

import csv
import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw

folder, draw = Path(sys.argv[1]), random.Random(0)


def color(low, high):
    return tuple(draw.randint(low, high) for _ in range(3))


for images, table, count in (("train", "train.csv", 160), ("test", "solution.csv", 20)):
    (folder / images).mkdir(parents=True, exist_ok=True)
    rows = [["image", "xmin", "ymin", "xmax", "ymax", "class"]]
    for number in range(count):
        width, height = draw.randint(200, 300), draw.randint(150, 200)
        image, name = Image.new("RGB", (width, height), color(0, 80)), f"{images}_{number:03}"
        for half in (0, width // 2):
            across, down = draw.randint(55, 95), draw.randint(45, 90)
            left, top = half + draw.randrange(width // 2 - across), draw.randrange(height - down)
            kind, pen = draw.choice(["oval", "brick"]), ImageDraw.Draw(image)
            shape = pen.ellipse if kind == "oval" else pen.rectangle
            shape((left, top, left + across - 1, top + down - 1), color(150, 255))
            rows.append([name, left, top, left + across, top + down, kind])
        image.save(folder / images / f"{name}.jpg", quality=90)
    with open(folder / table, "w", newline="") as file:
        csv.writer(file).writerows(rows)
