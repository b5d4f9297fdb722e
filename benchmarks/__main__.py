"""python -m benchmarks PHOTOS [SUITE ...]: prints each suite's results as Markdown."""

import argparse
import os
from pathlib import Path

import joblib

from benchmarks import gil, gpu, overheads, quality, reading, writing
from benchmarks.harness import Bench

SUITES = {
    "main": writing.main_job,
    "sources": writing.other_sources,
    "quality": quality.quality,
    "readers": reading.readers,
    "overheads": overheads.overheads,
    "scale": overheads.scale,
    "cluster": overheads.cluster,
    "gil": gil.gil_share,
    "gpu": gpu.gpu_wait,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photos", type=Path, help="holds isic_1024, isic_large, flickr and cassava")
parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; default: all")
parser.add_argument("--work", type=Path, default=Path(".bench"))
parser.add_argument("--repeats", type=int, default=2)
arguments = parser.parse_args()
bench = Bench(arguments.photos, arguments.work.absolute(), joblib.cpu_count(), arguments.repeats)
os.environ["PIPEPREP_CACHE"] = str(bench.work / "cache")
for name in arguments.suites or SUITES:
    print(f"## {name}\n\n{SUITES[name](bench)}\n", flush=True)
bench.scratch()
