"""--crop content and --tile beside the usual scripts, and a slide of two gigapixels."""

import itertools
import math
import shlex
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import pipeprep
from benchmarks.harness import Bench, flags, run, table

_TILE = 256  # of the slides' files
_DEV = {"environment": "dev"}  # It has the tiff extra.
_CROP = {"crop": "content", "size": 512, "fit": "stretch"}
_TILES = {"tile": 512, "overlap": 64}
# What it is, the corpus, the number of files, and the options.
_JOBS = (
    ("crop 3000 x 2000 JPEG to 512", "bordered", 300, _CROP),
    ("crop 3000 x 2000 grey PNG to 512", "bordered_png", 150, _CROP),
    ("tile camera JPEG, to JPEG", "camera", 240, _TILES | {"encoding": "jpeg"}),
    ("tile camera JPEG, to raw 256", "camera", 240, _TILES | {"size": 256}),
    ("tile a JPEG slide, to JPEG", "slide", 400, _TILES | {"encoding": "jpeg"}),
    ("the same less blank tiles", "slide", 400, _TILES | {"encoding": "jpeg", "crop": "content"}),
)


def packing(bench: Bench) -> str:
    rows, out = [], bench.out
    for label, corpus, count, options in _JOBS:
        source = _slide(bench, count) if corpus == "slide" else bench.corpus(corpus, count)
        peer = ["write_parts.py", source, out / "peer", bench.threads, *flags(options)]
        took = bench.race(
            {
                "ours": bench.pipeprep("pack", source, out / "s.h5", *flags(options), **_DEV),
                "script": bench.script("dev", *peer),
            }
        )
        ours, theirs = took["ours"], took["script"]
        rows.append([label, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.2f}x"])
    return table(["seconds", "pack .h5", "OpenCV, tifffile", "ratio"], rows)


def slides(bench: Bench) -> str:
    """Under --small-memory, if that is given, and otherwise with 2 GB of data at most."""
    rows, cap = [], shlex.split(bench.small_memory or "prlimit --data=2000000000")
    for megapixels in (bench.capped(2000) // 4, bench.capped(2000)):
        source, store = _slide(bench, megapixels), bench.scratch() / "s.h5"
        options = flags(_TILES | {"encoding": "jpeg"})
        done = run([*cap, *bench.pipeprep("pack", source, store, *options, **_DEV)])
        size, tiles = (source / "slide.tif").stat().st_size, len(pipeprep.open(store))
        figures = megapixels, size / 1e6, tiles, done.peak_bytes / 1e6
        rows.append([*(f"{one:,.0f}" for one in figures), f"{bench.seconds(done):.1f}"])
    return table(["megapixels", "file, MB", "tiles", "peak memory, MB", "seconds"], rows)


def _slide(bench: Bench, megapixels: int) -> Path:
    """A folder with one tiled JPEG TIFF: a disc of photos on plain glass."""
    import imagecodecs
    import tifffile

    megapixels = bench.capped(megapixels)
    folder = bench.work / "corpora" / f"slide_{megapixels}"
    if folder.exists():
        return folder
    files = sorted((bench.photos / "flickr").glob("*"))
    pictures = [ImageOps.fit(Image.open(file).convert("RGB"), (_TILE, _TILE)) for file in files]
    glass = np.random.default_rng(0).normal(240, 2, (_TILE, _TILE, 3)).astype(np.uint8)
    glass, *tissue = (imagecodecs.jpeg8_encode(np.asarray(one), 80) for one in [glass, *pictures])
    count, photos = math.ceil(math.sqrt(megapixels * 1e6) / _TILE), itertools.cycle(tissue)
    places = itertools.product(np.linspace(-1, 1, count), repeat=2)
    staged = folder.with_suffix(".partial")
    staged.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(
        staged / "slide.tif",
        (next(photos) if math.hypot(*place) < 0.8 else glass for place in places),
        shape=(count * _TILE, count * _TILE, 3),
        dtype=np.uint8,
        tile=(_TILE, _TILE),
        compression="jpeg",
        bigtiff=True,
    )
    return staged.rename(folder)
