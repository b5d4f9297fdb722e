"""The readers beside FFCV and tf.data, and each format's size beside its speed."""

import json
import shutil

from benchmarks.harness import PEERS, Bench, run, table

_STORES = {
    "raw.h5": [],
    "raw.npy": [],
    "raw.tfrec": ["--encoding", "raw"],
    "jpeg.h5": ["--encoding", "jpeg"],
    "jpeg.tfrec": [],
    "png.h5": ["--encoding", "png"],
}
_RACES = {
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
_SIZES = (32, 96, 256, 512)


def readers(bench: Bench) -> str:
    source = bench.corpus("photo")
    labels, folder = bench.work / "photo.csv", bench.work / "stores"
    names = sorted(path.name for path in source.iterdir())
    labels.write_text("id,label\n" + "".join(f"{name},{k % 5}\n" for k, name in enumerate(names)))

    def rates(environment: str, reader: str, store: str) -> dict[str, float] | None:
        if not (python := bench.python(environment)):
            return None
        path = folder / store
        if not path.exists():
            run(
                bench.pipeprep(
                    "pack", source, path, "--size", size, "--labels", labels, *_STORES[store]
                )
            )
        return json.loads(
            run([python, PEERS / "read.py", reader, path, bench.threads]).output.splitlines()[-1]
        )

    best: dict[str, dict[int, float]] = {name: {} for name in _RACES | _AT_256_ONLY}
    formats = []
    for size in _SIZES:
        shutil.rmtree(folder, ignore_errors=True)
        for name, race in (_RACES | (_AT_256_ONLY if size == 256 else {})).items():
            if measured := rates(*race):
                best[name][size] = measured["best"]
        for store in _STORES if size == 256 else ():
            measured, path = rates("dev", "Loader", store), folder / store
            files = list(path.rglob("*")) if path.is_dir() else [path]
            each = sum(file.stat().st_size for file in files) / len(names) / 1000
            formats.append(
                [store, f"{each:.0f}", f"{measured['first']:,.0f}", f"{measured['best']:,.0f}"]
            )
    shutil.rmtree(folder)
    rows = [[name, *(f"{r[s]:,.0f}" if s in r else "" for s in _SIZES)] for name, r in best.items()]
    for ours, theirs in _RATIOS:
        if best[theirs]:
            rows.append(
                [
                    f"**{ours} / {theirs}**",
                    *(f"**{best[ours][s] / best[theirs][s]:.1f}x**" for s in _SIZES),
                ]
            )
    return "\n\n".join(
        [
            table(["images/s", *(f"{size} px" for size in _SIZES)], rows),
            table(
                ["store, 256 px", "KB an image", "first epoch, images/s", "later epochs"], formats
            ),
        ]
    )
