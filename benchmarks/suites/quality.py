"""How far the default path is from a full decode and Pillow's bicubic."""

import numpy as np
from PIL import Image, ImageOps

import pipeprep
from benchmarks.harness import Bench, table

_SIZES = (96, 224, 256)


def quality(bench: Bench) -> str:
    rows = []
    for folder in sorted(bench.photos.iterdir()):
        out, cells = bench.scratch(), []
        pipeprep.pack(folder, out / "{size}.npy", size=list(_SIZES), quiet=True)
        originals = {
            file.stem: ImageOps.exif_transpose(Image.open(file)) for file in folder.iterdir()
        }
        for size in _SIZES:
            store, scores = pipeprep.open(out / f"{size}.npy"), []
            for name, image in zip(store.ids, store, strict=True):
                error = np.asarray(ImageOps.fit(originals[name], (size, size)), float) - image
                scores.append(10 * np.log10(255**2 / np.mean(error**2)))
            cells.append(f"{np.mean(scores):.1f} ({min(scores):.1f})")
        rows.append([folder.name, *cells])
    return table(["PSNR in dB: mean (worst)", *(f"{size} px" for size in _SIZES)], rows)
