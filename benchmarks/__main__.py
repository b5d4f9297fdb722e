"""Runs the suites, prints each one's results as Markdown, and keeps them in WORK/results."""

import argparse
import os
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import joblib

from benchmarks.harness import Bench
from benchmarks.suites import (
    augmenting,
    boxes,
    cluster,
    containers,
    dicom,
    gil,
    gpu,
    inputs,
    masks,
    overheads,
    packing_options,
    parts,
    quality,
    reading,
    reading_options,
    slow_disk,
    views,
    writing,
)

SUITES = {
    "packing": writing.packing,
    "readers": reading.readers,
    "crops": augmenting.crops,
    "packing_options": packing_options.packing_options,
    "sources": writing.other_sources,
    "masks": masks.packing,
    "mask_patterns": masks.patterns,
    "parts": parts.packing,
    "slides": parts.slides,
    "containers": containers.packing,
    "container_memory": containers.memory,
    "dicom": dicom.dicom,
    "inputs": inputs.inputs,
    "paths": inputs.paths,
    "recipe": augmenting.recipe,
    "mask_reading": masks.reading,
    "box_reading": boxes.reading,
    "box_joining": boxes.joining,
    "reading_options": reading_options.reading_options,
    "concat": views.concatenation,
    "stacks": views.stacks,
    "quality": quality.quality,
    "overheads": overheads.overheads,
    "gil": gil.gil_share,
    "cluster": cluster.cluster,
    "scale": overheads.scale,
    "gpu": gpu.gpu_wait,
}
# These run only when they are named.
SLOW_DISK_SUITES = {
    "cold_packing": slow_disk.packing,
    "cold_jobs": slow_disk.jobs,
    "cold_reading": slow_disk.reading,
}
ALL_SUITES = SUITES | SLOW_DISK_SUITES


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("photos", type=Path, help="holds isic_1024, isic_large, flickr and cassava")
    parser.add_argument(
        "suites",
        nargs="*",
        help=f"any of {', '.join(SUITES)}, which is the default; or {', '.join(SLOW_DISK_SUITES)}",
    )
    parser.add_argument("--work", type=Path, default=Path(".bench"), help="default: .bench")
    parser.add_argument("--repeats", type=int, default=2, help="turns in a race; default: 2")
    parser.add_argument(
        "--images", type=int, default=sys.maxsize, help="at most so many, to try a suite"
    )
    parser.add_argument("--cpu", action="store_true", help="time races by CPU, on a busy machine")
    parser.add_argument("--slow", type=Path, help="an empty folder on a slow disk, which is filled")
    parser.add_argument(
        "--make-cold",
        default="sync; echo 3 > /proc/sys/vm/drop_caches",
        help="a shell command that empties that disk's cache, such as by mounting it again",
    )
    parser.add_argument(
        "--small-memory",
        default="",
        help="words that run a command in 800 MB, as 'systemd-run --scope -p MemoryMax=800M' do",
    )
    arguments = parser.parse_args()
    if not arguments.photos.is_dir():
        parser.error(
            f"{arguments.photos} is no folder; docs/benchmarks.md says which photos it needs"
        )
    if unknown := [name for name in arguments.suites if name not in ALL_SUITES]:
        parser.error(f"there is no suite {unknown[0]}; choose from {', '.join(ALL_SUITES)}")
    if not arguments.slow and SLOW_DISK_SUITES.keys() & arguments.suites:
        parser.error("name a folder on a slow disk with --slow")
    return arguments


def run_suite(name: str, bench: Bench) -> None:
    started = time.perf_counter()
    # A process each, since Linux counts a parent's peak memory into that of its children.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        tables = pool.submit(ALL_SUITES[name], bench).result()
    text = f"## {name} ({time.perf_counter() - started:.0f} s)\n\n{tables}\n"
    (bench.results / f"{name}.md").write_text(text)
    print(text, flush=True)


def main() -> None:
    arguments = parse_arguments()
    bench = Bench(
        photos=arguments.photos,
        work=arguments.work.absolute(),
        threads=joblib.cpu_count(),
        repeats=arguments.repeats,
        most_images=arguments.images,
        by_cpu=arguments.cpu,
        slow=arguments.slow and arguments.slow.absolute(),
        make_cold=arguments.make_cold,
        small_memory=arguments.small_memory,
    )
    bench.results.mkdir(parents=True, exist_ok=True)
    os.environ["PIPEPREP_CACHE"] = str(bench.work / "cache")
    failed = []
    for name in arguments.suites or SUITES:
        try:
            run_suite(name, bench)
        except Exception:  # One suite's failure need not cost the others' results.
            traceback.print_exc()
            failed.append(name)
    bench.scratch()
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
