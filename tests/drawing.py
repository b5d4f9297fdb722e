"""Images and tables with known content."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image


def color_of(number):
    """Distinct for the first 1,000 numbers, by more than JPEG can blur."""
    return (20 + number % 10 * 24, 20 + number // 10 % 10 * 24, 20 + number // 100 % 10 * 24)


def number_in(image):
    """The number that a flat image was drawn from."""
    ones, tens, hundreds = np.rint((np.asarray(image).mean(axis=(0, 1)) - 20) / 24).astype(int)
    return int(ones + 10 * tens + 100 * hundreds)


def photo(width=320, height=240, seed=0):
    """Smooth, and unlike any of its own flips and turns."""
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def noise(width=320, height=240, seed=0):
    return Image.fromarray(
        np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    )


def encoded(image, kind="JPEG", **settings):
    image.save(buffer := io.BytesIO(), kind, **settings)
    return buffer.getvalue()


def put(path, content, **settings):
    """Write an image, bytes, text, or the flat image of a number."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, int):
        content = Image.new("RGB", (48, 36), color_of(content))
    if isinstance(content, Image.Image):
        content.save(path, **settings)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@dataclass
class Dataset:
    images: Path
    labels: Path
    ids: list
    numbers: list

    @property
    def targets(self):
        return [number % 3 for number in self.numbers]

    @property
    def options(self):
        return {"size": 16, "labels": self.labels, "quiet": True}


def draw_dataset(folder, count, per_patient=1):
    """The table's order is not the folder's, so a join by position would show."""
    numbers = np.random.default_rng(1).permutation(count).tolist()
    for number in numbers:
        put(folder / "images" / f"im{number}.jpg", number, quality=95)
    rows = [
        f"im{n},{n % 3},p{n // per_patient:02},{'' if n % 4 == 0 else n + 0.5}\n" for n in numbers
    ]
    put(folder / "labels.csv", "id,label,patient,age\n" + "".join(rows))
    return Dataset(folder / "images", folder / "labels.csv", [f"im{n}" for n in numbers], numbers)
