"""With masks: `pack` beside an OpenCV script, and augmented reading beside albumentations."""

import io
import zipfile

from PIL import Image

import pipeprep
from benchmarks.harness import Bench, run, table
from benchmarks.suites.augmenting import compared

# The corpus, the size, the number of pairs, and the options that its masks need.
_JOBS = (
    ("lesion_masks", 256, 1500, []),
    ("car_masks", 256, 600, ["--mask-threshold", 128]),
    ("pet_masks", 224, 3000, []),
)
_ADAPTERS = ("Loader", "Batches")
_WORK = {"crop": "crop and flips", "recipe": "with warps, colour and holes"}


def packing(bench: Bench) -> str:
    rows, out = [], bench.out
    for name, size, count, own in _JOBS:
        source, options = bench.corpus(name, count), ["--size", size, "--mask-suffix", "_mask"]
        took = bench.race(
            {
                "ours": bench.pipeprep("pack", source, out / "s.h5", *options, *own),
                "opencv": bench.script(
                    "peers", "write_masks.py", source, out / "peer", size, bench.threads
                ),
            }
        )
        rates = [f"{bench.capped(count) / took[who]:,.0f}" for who in ("ours", "opencv")]
        rows.append([f"{name}, {size}", *rates, f"{took['opencv'] / took['ours']:.2f}x"])
    return table(["pairs/s", "pack .h5", "OpenCV", "ratio"], rows)


def patterns(bench: Bench) -> str:
    """Tiny pairs in a zip, so that what is timed is the pairing and not the pixels."""
    count, data = bench.capped(50_000), bench.work / "tiny_pairs.zip"
    Image.new("L", (8, 8), 1).save(png := io.BytesIO(), "PNG")
    with zipfile.ZipFile(data, "w") as archive:
        for number in range(count):
            for name in ("in/{}_photo.png", "gt/{}_photo.png", "gt/{}_road.png"):
                archive.writestr(name.format(f"city{number % 20}/{number}"), png.getvalue())
    named = ["--pattern", "{city}/{n:d}_photo", "--mask-pattern"]
    ways = {
        "by id": ["--subset"],
        "by two names": [*named, "{city}/{n:d}_road"],
        "two masks merged": [*named, "{city}/{n:d}_*"],
        "two planes": [*named, "{city}/{n:d}_{class}"],
    }
    job = ["pack", f"{data}/in", bench.out / "s.h5", "--masks", f"{data}/gt", "--no-target"]
    took = bench.race({way: bench.pipeprep(*job, *own) for way, own in ways.items()}, turns=1)
    return table(["masks", "images/s"], [[way, f"{count / took[way]:,.0f}"] for way in took])


def reading(bench: Bench) -> str:
    source, out, rows = bench.corpus("lesion_masks", 1500), bench.scratch(), []
    options = {"size": 256, "mask_suffix": "_mask", "quiet": True}
    pipeprep.resize(source, out / "resized", **options)
    for encoding in ("raw", "jpeg"):
        pipeprep.pack(source, out / f"{encoding}.h5", encoding=encoding, **options)

    def rate(reader: str, work: str, name: str) -> float:
        command = bench.script("dev", "read_masks.py", reader, work, out / name, bench.threads)
        return run(command).figures["best"]

    for work, label in _WORK.items():
        theirs = rate("DataLoader", work, "resized")
        for encoding in ("raw", "jpeg"):
            ours = [rate(adapter, work, f"{encoding}.h5") for adapter in _ADAPTERS]
            rows.append(compared(f"{label}, {encoding} store", theirs, ours))
    return table(["pairs/s at 256", "DataLoader with albumentations", *_ADAPTERS], rows)
