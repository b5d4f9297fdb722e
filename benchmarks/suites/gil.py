"""The share of each image's time that holds the GIL, sampled by py-spy."""

import sys
from pathlib import Path

from benchmarks.harness import Bench, run, table

_RATE = 300


def gil_share(bench: Bench) -> str:
    """With one worker, so that the sampler has a core of its own and nothing waits for the GIL."""
    rows, spy = [], Path(sys.executable).with_name("py-spy")

    def samples(job: list[object], *only: str) -> int:
        stacks = bench.scratch() / "stacks"
        # A sampler that pauses its subject stalls through each long write, and then makes up the
        # lost samples on whichever line comes next.
        sampling = [*only, "--nonblocking", "--idle", "--rate", _RATE]
        options = [*sampling, "--format", "raw", "--output", stacks]
        # py-spy's exit status is unreliable when its subject ends.
        run(["sh", "-c", '"$@"; true', "sh", spy, "record", *options, "--", *job])
        lines = stacks.read_text(errors="replace").splitlines()
        converting = [line for line in lines if "run_batch (" in line]
        return sum(int(line.rpartition(" ")[2]) for line in converting)

    for name, size in (("derm", 256), ("leaf", 224)):
        source, shares = bench.corpus(name, 3000), []
        for store in ("s.h5", "s.tfrec"):
            job = bench.pipeprep("pack", source, bench.out / store, "--size", size, "--jobs", 1)
            shares.append(f"{samples(job, '--gil') / samples(job):.1%}")
        rows.append([name, *shares])
    return table(["time that holds the GIL", ".h5 (raw)", ".tfrec (JPEG)"], rows)
