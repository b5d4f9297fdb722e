"""Benchmark corpora, made by copying real photos."""

import io
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw, ImageFilter, ImageOps

_DIGITS = 7


def _saved(image: Image.Image, kind: str, **settings: object) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind, **settings)
    return buffer.getvalue()


def _square(path: Path, side: int) -> Image.Image:
    return ImageOps.fit(Image.open(path).convert("RGB"), (side, side), Image.Resampling.LANCZOS)


def _stains(path: Path) -> dict[str, bytes]:
    image = _square(path, 512)
    planes = zip(
        ("red", "green", "blue", "yellow"), [*image.split(), image.convert("L")], strict=True
    )
    return {f"_{name}.png": _saved(plane, "PNG") for name, plane in planes}


def _with_mask(path: Path, mask: Image.Image) -> dict[str, bytes]:
    # Grey, since OpenCV cannot read a palette's indices.
    return {".jpg": path.read_bytes(), "_mask.png": _saved(mask.convert("L"), "PNG")}


def _lesion(path: Path) -> dict[str, bytes]:
    """The mask is drawn: the darker part of the blurred photo."""
    blurred = ImageOps.autocontrast(Image.open(path).convert("L").filter(ImageFilter.BoxBlur(12)))
    return _with_mask(path, blurred.point(lambda level: int(level < 128)))


def _masked(name: str) -> Callable[[Path], dict[str, bytes]]:
    """`name` leads from a photo's folder to its mask, with {} for the photo's stem."""
    return lambda path: _with_mask(path, Image.open(path.parent / name.format(path.stem)))


def _as_jpeg(side: int, **settings: object) -> Callable[[Path], dict[str, bytes]]:
    return lambda path: {".jpg": _saved(_square(path, side), "JPEG", **settings)}


def _bordered(path: Path) -> Image.Image:
    """A disc on black, as a retina is photographed."""
    image, disc = Image.new("RGB", (3000, 2000)), Image.new("L", (1900, 1900))
    ImageDraw.Draw(disc).ellipse((0, 0, 1900, 1900), 255)
    image.paste(_square(path, 1900), (550, 50), disc)
    return image


@dataclass(frozen=True)
class Corpus:
    photos: str  # the folder of its originals, within PHOTOS
    # From an original to one sample's files, by the endings of their names.
    files: Callable[[Path], dict[str, bytes]] = lambda path: {".jpg": path.read_bytes()}


CORPORA = {
    "derm": Corpus("isic_1024"),
    "photo": Corpus("flickr", _as_jpeg(1024, quality=92)),
    "leaf": Corpus("cassava"),
    "camera": Corpus("isic_large"),
    "png": Corpus("flickr", lambda path: {".png": _saved(_square(path, 1024), "PNG")}),
    "progressive": Corpus("flickr", _as_jpeg(1024, quality=92, progressive=True)),
    "stains": Corpus("flickr", _stains),
    "lesion_masks": Corpus("isic_1024", _lesion),
    "car_masks": Corpus("../masks/carvana/images", _masked("../masks/{}_mask.gif")),
    "pet_masks": Corpus("../masks/oxford_pets/images", _masked("../trimaps/{}.png")),
    "bordered": Corpus("isic_large", lambda p: {".jpg": _saved(_bordered(p), "JPEG", quality=92)}),
    "bordered_png": Corpus(
        "isic_large", lambda path: {".png": _saved(_bordered(path).convert("L"), "PNG")}
    ),
    "tiny": Corpus("flickr", _as_jpeg(64)),
}


def build(name: str, count: int, photos: Path, work: Path) -> Path:
    """The photos, repeated until there are `count` samples. A corpus is built only once."""
    corpus = CORPORA[name]
    folder = work / "corpora" / f"{name}_{count}"
    if folder.exists():
        return folder
    originals = sorted((photos / corpus.photos).glob("*"))[:count]
    if not originals:
        raise RuntimeError(f"{photos / corpus.photos} has no photos; see docs/benchmarks.md")
    contents = [corpus.files(path) for path in originals]
    staged = folder.with_suffix(".partial")
    staged.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        for ending, data in contents[index % len(contents)].items():
            (staged / f"{index:0{_DIGITS}}{ending}").write_bytes(data)
    return staged.rename(folder)


def write_labels(path: Path, rows: range) -> Path:
    """A table for these samples of any corpus, with five classes and a column of numbers."""
    with open(path, "w") as file:
        file.write("id,label,age\n")
        file.writelines(f"{row:0{_DIGITS}},{row % 5},{row % 90 + 1}\n" for row in rows)
    return path


def zipped(folder: Path) -> Path:
    """The path of a corpus inside a deflated zip, which is built only once."""
    archive = folder.with_suffix(".zip")
    if not archive.exists():
        staged = shutil.make_archive(f"{folder}.partial", "zip", folder.parent, folder.name)
        os.rename(staged, archive)
    return archive / folder.name
