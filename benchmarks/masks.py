"""With masks: `pack` beside an OpenCV script, and augmented reading beside albumentations."""

import pipeprep
from benchmarks.corpora import CORPORA
from benchmarks.harness import PEERS, Bench, run, table

_CORPORA = ("lesion_masks", "car_masks", "pet_masks")
_ADAPTERS = ("Loader", "Batches")
_WORK = {"crop": "crop and flips", "recipe": "with warps, colour and holes"}


def packing(bench: Bench) -> str:
    rows, python, out = [], bench.python("peers"), bench.work / "out"
    for name in _CORPORA:
        source, size, count = bench.corpus(name), CORPORA[name].size, CORPORA[name].count
        script = [python, PEERS / "write_masks.py", source, out / "peer", size, bench.threads]
        options = ["--size", size, "--mask-suffix", "_mask"]
        took = bench.race(
            {
                "ours": bench.pipeprep("pack", source, out / "s.h5", *options),
                "opencv": script if python else None,
            }
        )
        rates = [f"{count / took[who]:,.0f}" for who in ("ours", "opencv")]
        rows.append([f"{name}, {size}", *rates, f"{took['opencv'] / took['ours']:.2f}x"])
    return table(["pairs/s", "pack .h5", "OpenCV", "ratio"], rows)


def reading(bench: Bench) -> str:
    source, out, rows = bench.corpus("lesion_masks"), bench.scratch(), []
    options = {"size": 256, "mask_suffix": "_mask", "quiet": True}
    pipeprep.resize(source, out / "resized", **options)
    for encoding in ("raw", "jpeg"):
        pipeprep.pack(source, out / f"{encoding}.h5", encoding=encoding, **options)

    def rate(reader: str, work: str, name: str) -> float:
        script = [bench.python("dev"), PEERS / "read_masks.py"]
        return float(run([*script, reader, work, out / name, bench.threads]).output.split()[-1])

    for work, label in _WORK.items():
        theirs = rate("DataLoader", work, "resized")
        for encoding in ("raw", "jpeg"):
            ours = [rate(adapter, work, f"{encoding}.h5") for adapter in _ADAPTERS]
            cells = [f"{one:,.0f} (**{one / theirs:.1f}x**)" for one in ours]
            rows.append([f"{label}, {encoding} store", f"{theirs:,.0f}", *cells])
    return table(["pairs/s at 256", "DataLoader with albumentations", *_ADAPTERS], rows)
