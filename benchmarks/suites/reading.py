"""The readers beside FFCV and tf.data, and each format's size beside its speed."""

from pathlib import Path

import pipeprep
from benchmarks.corpora import write_labels
from benchmarks.harness import Bench, run, table

_SIZES = (32, 96, 256, 512)
# FFCV has a cost for each epoch, so fewer images would count against it.
_COUNT = 3000
_STORES = ("raw.h5", "raw.npy", "raw.tfrec", "jpeg.h5", "jpeg.tfrec", "png.h5")
# Each contestant's environment, its name in read.py, and the store that it reads.
_READERS = {
    "Loader, raw": ("dev", "Loader", "raw.h5"),
    "FFCV, raw": ("ffcv", "ffcv-raw", "raw.npy"),
    "Loader, JPEG": ("dev", "Loader", "jpeg.h5"),
    'Loader, JPEG, cache="ram"': ("dev", "Loader-ram", "jpeg.h5"),
    "FFCV, JPEG": ("ffcv", "ffcv-jpeg", "raw.npy"),
    "Batches, raw": ("dev", "Batches", "raw.h5"),
    "tf_dataset, raw": ("dev", "tf_dataset", "raw.h5"),
    "tf.data, raw": ("dev", "tf.data", "raw.tfrec"),
}
_AT_256_ONLY = {
    "tf_dataset, JPEG": ("dev", "tf_dataset", "jpeg.tfrec"),
    "tfrecord_dataset, JPEG": ("dev", "tfrecord_dataset", "jpeg.tfrec"),
    "tf.data, JPEG": ("dev", "tf.data", "jpeg.tfrec"),
    "Dataset in a DataLoader, raw": ("dev", "Dataset", "raw.h5"),
}
_RATIOS = [
    ("Loader, raw", "FFCV, raw"),
    ("Loader, JPEG", "FFCV, JPEG"),
    ('Loader, JPEG, cache="ram"', "FFCV, JPEG"),
    ("Batches, raw", "tf.data, raw"),
    ("tf_dataset, raw", "tf.data, raw"),
]


def photo_store(bench: Bench, name: str, size: int, count: int = _COUNT) -> Path:
    """Labelled photos in the scratch folder, under a name that gives the format, as in `jpeg.h5`.

    The originals are decoded once for each size, and the other stores are made from that one.
    """
    path = bench.out / str(size) / name
    if path.exists():
        return path
    if name == "raw.h5":
        labels = write_labels(bench.out / "labels.csv", range(bench.capped(count)))
        options = {"size": size, "labels": labels, "target": "label"}
        pipeprep.pack(bench.corpus("photo", count), path, quiet=True, **options)
    else:
        raw = photo_store(bench, "raw.h5", size, count)
        pipeprep.pack(raw, path, encoding=path.stem, quiet=True)
    return path


def readers(bench: Bench) -> str:
    best: dict[str, dict[int, float]] = {name: {} for name in _READERS | _AT_256_ONLY}
    for size in _SIZES:
        bench.scratch()
        contestants = _READERS | _AT_256_ONLY if size == 256 else _READERS
        measured = {
            contestant: _epochs(bench, size, *contestant)
            for contestant in contestants.values()
            if bench.python(contestant[0])
        }
        for name, contestant in contestants.items():
            if contestant in measured:
                best[name][size] = measured[contestant]["best"]
        if size == 256:
            formats = _formats(bench, measured)
    bench.save("readers", best)
    rows = [
        [name, *(f"{rates[size]:,.0f}" if size in rates else "" for size in _SIZES)]
        for name, rates in best.items()
    ]
    for ours, theirs in _RATIOS:
        ratios = [f"**{best[ours][size] / rate:.1f}x**" for size, rate in best[theirs].items()]
        if ratios:
            rows.append([f"**{ours} / {theirs}**", *ratios])
    return table(["images/s", *(f"{size} px" for size in _SIZES)], rows) + "\n\n" + formats


def _formats(bench: Bench, measured: dict[tuple[str, str, str], dict[str, float]]) -> str:
    rows = []
    for store in _STORES:
        contestant = "dev", "Loader", store
        rates = measured.get(contestant) or _epochs(bench, 256, *contestant)
        path = photo_store(bench, store, 256)
        files = path.rglob("*") if path.is_dir() else [path]
        kilobytes = sum(file.stat().st_size for file in files) / bench.capped(_COUNT) / 1000
        rows.append([store, f"{kilobytes:.0f}", f"{rates['first']:,.0f}", f"{rates['best']:,.0f}"])
    return table(["store, 256 px", "KB an image", "first epoch, images/s", "later epochs"], rows)


def _epochs(bench: Bench, size: int, environment: str, reader: str, store: str) -> dict[str, float]:
    path = photo_store(bench, store, size)
    return run(bench.script(environment, "read.py", reader, path, bench.threads)).figures
