"""Packing on a Dask scheduler and workers that are started here."""

import subprocess
import sys
import time

from benchmarks.harness import Bench, run, table


def cluster(bench: Bench) -> str:
    """What the one writing process spends on an image bounds any cluster."""
    source, address, rows = bench.corpus("derm"), "tcp://127.0.0.1:8799", []
    dask = [sys.executable, "-m", "dask"]
    commands = [[*dask, "scheduler", "--host", "127.0.0.1", "--port", "8799", "--no-dashboard"]]
    commands += [
        [*dask, "worker", address, "--host", "127.0.0.1", "--nthreads", "1", "--no-dashboard"]
    ] * bench.threads
    servers = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for command in commands]
    try:
        time.sleep(6)
        for store in ("s.h5", "s.tfrec"):
            arguments = (
                "pack",
                source,
                bench.scratch() / store,
                "--size",
                256,
                "--scheduler",
                address,
            )
            done = run(bench.pipeprep(*arguments, environment="dev"))
            rows.append([store, f"{6000 / done.seconds:,.0f}", f"{6000 / done.cpu_seconds:,.0f}"])
    finally:
        for server in reversed(servers):
            server.terminate()
            server.wait()
    return table(["derm to 256 on Dask", "images/s", "images per CPU second of the writer"], rows)
