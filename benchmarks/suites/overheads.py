"""pipeprep against itself: start-up, repeat runs, verify, several sizes, and a million images."""

import sys

from benchmarks.corpora import write_labels
from benchmarks.harness import Bench, Command, run, table

_READ_FILE = """
import sys
file, buffer = open(sys.argv[1], "rb", buffering=0), bytearray(1 << 19)
while file.readinto(buffer):
    pass
"""
_OPEN_STORE = """
import sys, time
started = time.perf_counter()
import pipeprep
pipeprep.open(sys.argv[1])[0]
print(time.perf_counter() - started)
"""


def overheads(bench: Bench) -> str:
    rows = [*_start_up(bench), _several_sizes(bench), *_large_store(bench)]
    return table(["job", "result"], rows)


def _pack(bench: Bench, source: object, *sizes: int) -> Command | None:
    store = bench.out / ("{size}.h5" if len(sizes) > 1 else "s.h5")
    options = [word for size in sizes for word in ("--size", size)]
    return bench.pipeprep("pack", source, store, *options)


def _start_up(bench: Bench) -> list[list[object]]:
    commands = {
        "`pipeprep --help`": bench.pipeprep("--help"),
        "ten images, start to exit": _pack(bench, bench.corpus("derm", 10), 256),
    }
    return [[name, f"{took:.2f} s"] for name, took in bench.race(commands, turns=5).items()]


def _several_sizes(bench: Bench) -> list[object]:
    source, sizes = bench.corpus("derm", 2000), (96, 224, 256)
    apart = {str(size): _pack(bench, source, size) for size in sizes}
    took = bench.race(apart | {"together": _pack(bench, source, *sizes)})
    result = f"{took['together']:.1f} s in one run, {sum(map(took.get, apart)):.1f} s in three"
    return [f"{bench.capped(2000):,} derm at 96, 224 and 256 px", result]


def _large_store(bench: Bench) -> list[list[object]]:
    count, store = bench.capped(33_000), bench.scratch() / "s.h5"
    command = _pack(bench, bench.corpus("derm", count), 256)
    first, again = run(command), run(command)
    reading, verifying = [], []
    for _ in range(5):
        reading.append(run([sys.executable, "-c", _READ_FILE, store]).seconds)
        verifying.append(run(bench.pipeprep("verify", store)).seconds)
    return [
        [
            f"{count:,} images: `pack`",
            f"{first.seconds:.1f} s, peak {first.peak_bytes / 1e6:.0f} MB",
        ],
        ["the same again (up to date)", f"{again.seconds:.2f} s"],
        [
            f"`verify` of its {store.stat().st_size / 1e9:.1f} GB",
            f"{min(verifying):.2f} s; reading the file takes {min(reading):.2f} s",
        ],
    ]


def scale(bench: Bench) -> str:
    rows = []
    for count in map(bench.capped, (100_000, 1_000_000)):
        source, store = bench.corpus("tiny", count), bench.scratch() / "s.h5"
        labels = write_labels(bench.out / "labels.csv", range(count))
        packed = run(bench.pipeprep("pack", source, store, "--size", 32, "--labels", labels))
        opening = [bench.python("plain"), "-c", _OPEN_STORE, store]
        rows.append(
            [
                f"{count:,}",
                f"{packed.seconds / count * 1e6:.0f}",
                f"{packed.peak_bytes / 1e6:.0f}",
                f"{min(float(run(opening).output) for _ in range(3)):.2f}",
            ]
        )
    header = [
        "64 px JPEGs to 32",
        "microseconds an image",
        "peak MB",
        "import, open, read a row: s",
    ]
    return table(header, rows)
