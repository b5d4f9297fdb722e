"""Augmented reading: crops beside FFCV, and a competition's recipe beside albumentations."""

from benchmarks.harness import Bench, run, table
from benchmarks.suites.reading import photo_store

_ADAPTERS = ("Loader", "Batches")
# The encoding, the size stored, and the size of the crop.
_CROPS = (("raw", 256, 256), ("jpeg", 256, 256), ("jpeg", 512, 224))


def crops(bench: Bench) -> str:
    bench.scratch()
    rates, rows = {}, []
    for encoding, stored, size in _CROPS:
        pixels = photo_store(bench, "raw.npy", stored)
        store = photo_store(bench, f"{encoding}.h5", stored)
        contestants = {"FFCV": ("ffcv", f"ffcv-{encoding}", "crop", pixels)} | {
            adapter + note: ("dev", adapter, work, store)
            for work, note in (("plain", ""), ("crop", ", with OpenCV"))
            for adapter in _ADAPTERS
        }
        # They take turns, so that drift falls on all alike.
        turns = [
            [_rate(bench, *contestant, size) for contestant in contestants.values()]
            for _ in range(bench.repeats)
        ]
        theirs, *ours = (
            None if None in found else max(found) for found in zip(*turns, strict=True)
        )
        job = f"{encoding} {stored}, crop to {size}"
        rates[job] = dict(zip(contestants, [theirs, *ours], strict=True))
        rows.append(compared(job, theirs, ours))
    bench.save("crops", rates)
    return table(["images/s, with a flip", *contestants], rows)


def recipe(bench: Bench) -> str:
    bench.scratch()
    store, rows = photo_store(bench, "raw.npy", 256), []
    theirs = _rate(bench, "dev", "DataLoader", "recipe", store, 256)
    for work, label in (("recipe", "`Augment`"), ("each", "albumentations in `each=`")):
        ours = [_rate(bench, "dev", adapter, work, store, 256) for adapter in _ADAPTERS]
        rows.append(compared(label, theirs, ours))
    return table(["images/s, raw 256", "DataLoader with albumentations", *_ADAPTERS], rows)


def compared(label: str, theirs: float | None, ours: list[float]) -> list[object]:
    """A table's row: the peer's rate, then each of ours with its ratio to that."""
    if theirs is None:
        return [label, "not installed", *(f"{rate:,.0f}" for rate in ours)]
    return [label, f"{theirs:,.0f}", *(f"{rate:,.0f} (**{rate / theirs:.1f}x**)" for rate in ours)]


def _rate(bench: Bench, environment: str, *arguments: object) -> float | None:
    command = bench.script(environment, "augment.py", *arguments, bench.threads)
    return run(command).figures["best"] if command else None
