"""With boxes: augmented reading beside albumentations, and joining annotations of COCO's size."""

import json
from pathlib import Path

import numpy as np

import pipeprep
from benchmarks.harness import Bench, run, table
from benchmarks.suites.augmenting import compared

_ADAPTERS = ("Loader", "Batches")
_WORK = {"crop": "crop and flips", "recipe": "with warps, colour and holes"}
# As in COCO's training set of 2017.
_IMAGES, _BOXES, _CLASSES, _CORNERS = 118_000, 860_000, 80, 27


def _write_coco(path: Path, count: int, side: int) -> Path:
    """For a corpus of square images. The polygons are there to be parsed, as in the real file."""
    rng, boxes = np.random.default_rng(0), count * _BOXES // _IMAGES
    bboxes = (rng.uniform((0, 0, 0.1, 0.1), 0.5, (boxes, 4)) * side).round(2).tolist()
    polygons = [
        json.dumps(rng.uniform(0, 640, (1, 2 * _CORNERS)).round(2).tolist()) for _ in range(99)
    ]
    head = {
        "images": [
            {"id": k, "file_name": f"{k:07}.jpg", "height": side, "width": side}
            for k in range(count)
        ],
        "categories": [{"id": k + 1, "name": f"class {k}"} for k in range(_CLASSES)],
    }
    with open(path, "w") as file:
        file.write(json.dumps(head)[:-1] + ', "annotations": [')
        for k, owner in enumerate(rng.integers(count, size=boxes).tolist()):
            file.write(
                f'{"," * bool(k)}{{"segmentation": {polygons[k % 99]}, "iscrowd": 0, "id": {k}, '
                f'"image_id": {owner}, "bbox": {bboxes[k]}, "category_id": {k % _CLASSES + 1}}}'
            )
        file.write("]}")
    return path


def reading(bench: Bench) -> str:
    source, out, rows = bench.corpus("derm", 1500), bench.scratch(), []
    pipeprep.resize(source, out / "resized", size=256, quiet=True)
    boxes = _write_coco(out / "resized.json", bench.capped(1500), 256)
    for encoding in ("raw", "jpeg"):
        options = {"boxes": boxes, "encoding": encoding, "quiet": True}
        pipeprep.pack(out / "resized", out / f"{encoding}.h5", **options)

    def rate(reader: str, work: str, name: str) -> float:
        command = bench.script("dev", "read_boxes.py", reader, work, out / name, bench.threads)
        return run(command).figures["best"]

    for work, label in _WORK.items():
        theirs = rate("DataLoader", work, "resized")
        for encoding in ("raw", "jpeg"):
            ours = [rate(adapter, work, f"{encoding}.h5") for adapter in _ADAPTERS]
            rows.append(compared(f"{label}, {encoding} store", theirs, ours))
    return table(
        ["images/s at 256, with 7 boxes", "DataLoader with albumentations", *_ADAPTERS], rows
    )


def joining(bench: Bench) -> str:
    """Whole packs of tiny images, so that the difference is all that the boxes cost."""
    count = bench.capped(_IMAGES)
    source, out, rows = bench.corpus("tiny", count), bench.scratch(), []
    boxes = _write_coco(out / "coco.json", count, 64)
    label = f"with {count * _BOXES // _IMAGES:,} boxes from {boxes.stat().st_size / 1e6:,.0f} MB"
    for name, store, options in (
        ("without boxes", "plain.h5", []),
        (label, "boxes.h5", ["--boxes", boxes]),
        ("the same again, up to date", "boxes.h5", ["--boxes", boxes]),
    ):
        command = [bench.python("dev"), "-m", "pipeprep", "pack", source, out / store, *options]
        done = run([*command, "--size", 16, "--fit", "stretch"])
        rows.append([name, f"{bench.seconds(done):.1f}", f"{done.peak_bytes / 1e9:.2f}"])
    return table([f"pack of {count:,} tiny images", "seconds", "peak GB"], rows)
