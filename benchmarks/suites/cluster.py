"""What the coordinator spends on an image, which bounds a Dask cluster of any size.

The scheduler and the workers are started here, on loopback.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import Bench, Run, run, table

_DASK = [sys.executable, "-m", "dask"]
_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
_FEW = 10
# The corpus, its count, the store and the size.
_JOBS = [
    ("derm", 6_000, "s.h5", 256),
    ("derm", 6_000, "s.tfrec", 256),
    ("derm", 33_000, "s.tfrec", 256),
    ("tiny", 100_000, "s.tfrec", 32),
]


def cluster(bench: Bench) -> str:
    """The fixed cost is that of a job of ten images. The last column leaves it out."""
    with _started(bench) as address:
        rows = [_row(bench, address, *job) for job in _JOBS]
    header = ["on Dask", "images", "images/s", "images per CPU second of the coordinator"]
    return table([*header, "its fixed CPU seconds", "images per further CPU second"], rows)


def _row(
    bench: Bench, address: str, corpus: str, count: int, store: str, size: int
) -> list[object]:
    def pack(source: Path) -> Run:
        options = ["--size", size, "--scheduler", address]
        return run(
            bench.pipeprep("pack", source, bench.scratch() / store, *options, environment="dev")
        )

    count = bench.capped(count)
    fixed = min(pack(bench.corpus(corpus, _FEW)).cpu_seconds for _ in range(3))
    source = bench.corpus(corpus, count)
    runs = [pack(source) for _ in range(bench.repeats)]
    seconds, cpu = min(one.seconds for one in runs), min(one.cpu_seconds for one in runs)
    marginal = f"{(count - _FEW) / (cpu - fixed):,.0f}" if cpu > fixed else "too few images"
    rates = [f"{count / seconds:,.0f}", f"{count / cpu:,.0f}", f"{fixed:.2f}", marginal]
    return [f"{corpus} to {size} px, {store}", f"{count:,}", *rates]


@contextmanager
def _started(bench: Bench) -> Iterator[str]:
    """Yields the scheduler's address, once it has a worker for each core."""
    from distributed import Client

    details = bench.scratch() / "scheduler.json"
    servers = []

    def start(*words: object) -> None:
        command = [*_DASK, *map(str, words), *_LOOPBACK]
        servers.append(subprocess.Popen(command, stderr=subprocess.DEVNULL))

    try:
        start("scheduler", "--port", 0, "--scheduler-file", details)
        with Client(scheduler_file=str(details), timeout=60) as client:
            address = client.scheduler.address
            for _ in range(bench.threads):
                start("worker", address, "--nthreads", 1, "--no-nanny")
            client.wait_for_workers(bench.threads, timeout=60)
        yield address
    finally:
        for server in reversed(servers):
            server.terminate()
            server.wait()
