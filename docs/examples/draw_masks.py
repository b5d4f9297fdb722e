"""Draw a small segmentation task: find the ovals, and ignore the scratches.

It writes train/, masks/, test/, and the test images' answers in solution/.
"""

import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw

folder, draw = Path(sys.argv[1]), random.Random(0)


def color(low, high):
    return tuple(draw.randint(low, high) for _ in range(3))


def point(size):
    return tuple(draw.randrange(side) for side in size)


for images, masks, count in (("train", "masks", 100), ("test", "solution", 20)):
    for name in (images, masks):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        size = draw.randint(120, 200), draw.randint(120, 200)
        image, mask = Image.new("RGB", size, color(0, 100)), Image.new("L", size)
        for _ in range(3):
            ImageDraw.Draw(image).line([point(size), point(size)], color(140, 255), 3)
        for _ in range(2):
            (x, y), across, down = point(size), draw.randint(20, 45), draw.randint(20, 45)
            box = x - across, y - down, x + across, y + down
            ImageDraw.Draw(image).ellipse(box, color(140, 255))
            ImageDraw.Draw(mask).ellipse(box, 255)
        image.save(folder / images / f"{images}_{number:03}.jpg", quality=90)
        mask.save(folder / masks / f"{images}_{number:03}.png")
