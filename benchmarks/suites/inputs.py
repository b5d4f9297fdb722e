"""Labels for a million images, from a table or their paths, and packing one store from another."""

import re
import time
from pathlib import Path

import numpy as np

import pipeprep
from benchmarks.harness import Bench, table
from pipeprep.config.settings import TableSettings
from pipeprep.files.folder import Folder
from pipeprep.files.listing import Listing, group_samples
from pipeprep.files.patterns import Pattern
from pipeprep.files.tree import File
from pipeprep.tables.catalog import CatalogReader


def inputs(bench: Bench) -> str:
    return f"{table_join(bench.scratch(), bench.capped(1_000_000))}\n\n{store_to_store(bench)}"


def table_join(folder: Path, count: int) -> str:
    """From the table's bytes to typed labels in the images' order. The listing is made up."""
    import pandas as pd

    rng = np.random.default_rng(0)
    ids = [f"ISIC_{number:07}" for number in rng.permutation(count)]
    frame = pd.DataFrame(
        {
            "image_name": ids,
            "patient_id": [f"IP_{number}" for number in rng.integers(0, count // 10, count)],
            "site": rng.choice(["torso", "head/neck", "palms/soles"], count),
            "age": np.where(rng.random(count) < 0.02, np.nan, rng.integers(0, 90, count)),
            "diameter": rng.random(count) * 20,
            "target": rng.integers(0, 10, count),
        }
    )
    frame.to_parquet(folder / "t.parquet")
    frame.to_csv(folder / "t.csv", index=False)
    listing = Listing(Folder(str(folder)))
    for name in sorted(ids):
        listing.add(File(f"{name}.jpg", 1), 0)
    rows = []
    sources = {"Parquet": folder / "t.parquet", "DataFrame": frame, "CSV": folder / "t.csv"}
    for name, labels in sources.items():
        started, cpu = time.perf_counter(), time.process_time()
        catalog = CatalogReader(
            listing, group_samples(listing, (), False), TableSettings(labels=labels)
        ).read()
        rows.append(
            [name, f"{time.perf_counter() - started:.1f}", f"{time.process_time() - cpu:.1f}"]
        )
        assert np.array_equal(catalog.labels.targets, frame["target"])
    return table([f"{count:,} rows of 6 columns", "seconds", "CPU seconds"], rows)


def paths(bench: Bench) -> str:
    """From a made-up listing to typed labels in order, beside a bare regular expression."""
    count, rows = bench.capped(1_000_000), []
    listing = Listing(Folder(str(bench.scratch())))
    for number in np.random.default_rng(0).permutation(count).tolist():
        patient, label = 8000 + number % 280, number // 7 % 2
        name = f"{patient}/{label}/{patient}_idx5_x{number}_y{number % 3001}_class{label}.png"
        listing.add(File(name, 1), 0)
    expressions = {
        "{patient}/{label}/*": r"([^/]+)/([^/]+)/[^/]*",
        "**/{patient}_idx5_x{x:d}_y{y:d}_class{label}": (
            r"(?:.*/)?([^/]+)_idx5_x([0-9]+)_y([0-9]+)_class([^/]+)\.png"
        ),
    }
    for text, expression in expressions.items():
        times = [time.perf_counter()]
        theirs = [found.groups() for found in map(re.compile(expression).fullmatch, listing.names)]
        times.append(time.perf_counter())
        samples = group_samples(listing, (), False, Pattern(text))
        times.append(time.perf_counter())
        catalog = CatalogReader(listing, samples, TableSettings()).read()
        times.append(time.perf_counter())
        assert catalog.labels.targets.sum() == sum(groups[-1] == "1" for groups in theirs)
        rows.append([f"`{text}`", *(f"{seconds:.1f}" for seconds in np.diff(times))])
    return table([f"seconds for {count:,} paths", "re", "--pattern", "sorting and typing"], rows)


def store_to_store(bench: Bench) -> str:
    source, size, folder = bench.corpus("derm", 3000), 256, bench.scratch()
    jobs = [
        ("originals to raw .h5", source, "raw.h5", {"size": size}),
        ("raw .h5 to .npy", folder / "raw.h5", "raw.npy", {}),
        ("raw .h5 to half the size", folder / "raw.h5", "half.h5", {"size": size // 2}),
        ("originals to JPEG .tfrec", source, "jpeg.tfrec", {"size": size}),
        ("JPEG .tfrec to .h5", folder / "jpeg.tfrec", "jpeg.h5", {}),
    ]
    rows = []
    for name, origin, store, options in jobs:
        report = pipeprep.pack(origin, folder / store, quiet=True, **options)
        (output,) = report.outputs
        rows.append([name, f"{output.decoded:,}", f"{output.images / report.seconds:,.0f}"])
    return table(["pack", "images decoded", "images/s"], rows)
