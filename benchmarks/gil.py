"""The share of each image's time that holds the GIL, sampled by py-spy."""

import re
import sys
from pathlib import Path

from benchmarks.corpora import CORPORA
from benchmarks.harness import Bench, run, table

_RATE = 500


def gil_share(bench: Bench) -> str:
    """Samples that hold the GIL, imports and scanning aside, over all of the job's CPU time."""
    rows, spy = [], Path(sys.executable).with_name("py-spy")
    for name in ("derm", "photo", "leaf", "camera"):
        source, shares = bench.corpus(name), []
        for store in ("s.h5", "s.tfrec"):
            command = bench.pipeprep(
                "pack", source, bench.work / "out" / store, "--size", CORPORA[name].size
            )
            bench.scratch()
            cpu_seconds, stacks = run(command).cpu_seconds, bench.scratch() / "stacks"
            options = [
                "--gil",
                "--idle",
                "--nonblocking",
                "--rate",
                _RATE,
                "--format",
                "raw",
                "--output",
                stacks,
            ]
            # py-spy's exit status is unreliable when its subject ends.
            run(["sh", "-c", '"$@"; true', "sh", spy, "record", *options, "--", *command])
            lines = stacks.read_text().splitlines()
            working = [
                line
                for line in lines
                if not re.search("importlib|scan |build_app|typer/main[^;]*;?$", line)
            ]
            held = sum(int(line.rpartition(" ")[2]) for line in working) / _RATE
            shares.append(f"{held / cpu_seconds:.1%}")
        rows.append([name, *shares])
    return table(["time that holds the GIL", ".h5 (raw)", ".tfrec (JPEG)"], rows)
