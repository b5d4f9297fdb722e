"""Draw a small competition: train/, test/, their two tables, and last_year/ in class folders."""

import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps

SHAPES = {"triangle": 3, "square": 4, "disc": 90}
COUNTS = {"train": 120, "test": 30, "last_year": 20}

folder, draw = Path(sys.argv[1]), random.Random(0)
gradient = Image.linear_gradient("L").resize((1024, 1024))


def color(low, high):
    return tuple(draw.randint(low, high) for _ in range(3))


def save(shape, path):
    image = ImageOps.colorize(gradient, color(0, 70), color(30, 110))
    circle = draw.randint(400, 624), draw.randint(400, 624), draw.randint(260, 380)
    ImageDraw.Draw(image).regular_polygon(
        circle, SHAPES[shape], draw.randrange(360), color(130, 255)
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=90)


for split, table in (("train", "train.csv"), ("test", "sample_submission.csv")):
    rows = ["image_name,label"]
    for number in range(COUNTS[split]):
        name, shape = f"{split}_{number:03}", draw.choice(list(SHAPES))
        save(shape, folder / split / f"{name}.jpg")
        rows.append(f"{name},{shape if split == 'train' else 'disc'}")
    (folder / table).write_text("\n".join(rows) + "\n")
for number in range(COUNTS["last_year"]):
    shape = draw.choice(["square", "triangle"])
    save(shape, folder / "last_year" / shape / f"{number:03}.jpg")
print(f"Drew {sum(COUNTS.values())} images of 1024 px in {folder}")
