"""python -m benchmarks PHOTOS [SUITE ...]: prints each suite's results as Markdown."""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import joblib

from benchmarks import (
    augmenting,
    cluster,
    dicom,
    gil,
    gpu,
    inputs,
    masks,
    options,
    overheads,
    packing_options,
    quality,
    reading,
    tuned,
    views,
    writing,
)
from benchmarks.harness import Bench

SUITES = {
    "main": writing.main_job,
    "tuned": tuned.against_tuned,
    "sources": writing.other_sources,
    "packing_options": packing_options.packing_options,
    "masks": masks.packing,
    "mask_reading": masks.reading,
    "dicom": dicom.dicom,
    "quality": quality.quality,
    "readers": reading.readers,
    "concat": views.concatenation,
    "crops": augmenting.crops,
    "recipe": augmenting.recipe,
    "options": options.options,
    "overheads": overheads.overheads,
    "scale": overheads.scale,
    "cluster": cluster.cluster,
    "inputs": inputs.inputs,
    "gil": gil.gil_share,
    "gpu": gpu.gpu_wait,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photos", type=Path, help="holds isic_1024, isic_large, flickr and cassava")
parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; default: all")
parser.add_argument("--work", type=Path, default=Path(".bench"))
parser.add_argument("--repeats", type=int, default=2)
parser.add_argument("--images", type=int, default=sys.maxsize, help="at most so many in a corpus")
parser.add_argument("--cpu", action="store_true", help="time packing by CPU, on a busy machine")
arguments = parser.parse_args()
bench = Bench(
    arguments.photos,
    arguments.work.absolute(),
    joblib.cpu_count(),
    arguments.repeats,
    arguments.images,
    arguments.cpu,
)
os.environ["PIPEPREP_CACHE"] = str(bench.work / "cache")
# A process each, since Linux counts a parent's peak memory into that of its children.
with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
    for name in arguments.suites or SUITES:
        print(f"## {name}\n\n{pool.submit(SUITES[name], bench).result()}\n", flush=True)
bench.scratch()
