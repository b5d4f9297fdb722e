"""Augmented reading: crops beside FFCV, and a competition's recipe beside albumentations."""

from pathlib import Path

import pipeprep
from benchmarks.harness import PEERS, Bench, run, table

_ADAPTERS = ("Loader", "Batches")


def labelled_store(bench: Bench, path: Path, count: int | None = None, **options: object) -> Path:
    """The `photo` corpus, or so many of it, with five classes and a column of numbers."""
    if not path.exists():
        source, labels = bench.corpus("photo"), path.with_name("photo.csv")
        names = sorted(file.name for file in source.iterdir())[:count]
        lines = [f"{name},{k % 5},{k % 90 + 1}\n" for k, name in enumerate(names)]
        labels.write_text("id,label,age\n" + "".join(lines))
        pipeprep.pack(
            source, path, labels=labels, target="label", subset=True, quiet=True, **options
        )
    return path


def _rate(bench: Bench, environment: str, *arguments: object) -> float | None:
    if not (python := bench.python(environment)):
        return None
    output = run([python, PEERS / "augment.py", *arguments, bench.threads]).output
    return float(output.splitlines()[-1])


def _line(label: str, theirs: float | None, ours: list[float]) -> list[object]:
    if theirs is None:
        return [label, "not installed", *(f"{rate:,.0f}" for rate in ours)]
    return [label, f"{theirs:,.0f}", *(f"{rate:,.0f} (**{rate / theirs:.1f}x**)" for rate in ours)]


def crops(bench: Bench) -> str:
    out, rows = bench.scratch(), []
    for encoding, stored, size in (("raw", 256, 256), ("jpeg", 256, 256), ("jpeg", 512, 224)):
        pixels = labelled_store(bench, out / f"{stored}.npy", size=stored)
        store = labelled_store(
            bench, out / f"{encoding}{stored}.h5", size=stored, encoding=encoding
        )
        theirs = _rate(bench, "ffcv", f"ffcv-{encoding}", "crop", pixels, size)
        ours = [
            _rate(bench, "dev", adapter, work, store, size)
            for work in ("plain", "crop")
            for adapter in _ADAPTERS
        ]
        rows.append(_line(f"{encoding} {stored}, crop to {size}", theirs, ours))
    with_opencv = [f"{adapter}, with OpenCV" for adapter in _ADAPTERS]
    return table(["images/s, with a flip", "FFCV", *_ADAPTERS, *with_opencv], rows)


def recipe(bench: Bench) -> str:
    store, rows = labelled_store(bench, bench.scratch() / "256.npy", size=256), []
    theirs = _rate(bench, "dev", "DataLoader", "recipe", store, 256)
    for work, label in (("recipe", "`Augment`"), ("each", "albumentations in `each=`")):
        ours = [_rate(bench, "dev", adapter, work, store, 256) for adapter in _ADAPTERS]
        rows.append(_line(label, theirs, ours))
    return table(["images/s, raw 256", "DataLoader with albumentations", *_ADAPTERS], rows)
