"""pipeprep against itself: start-up, repeat runs, verify, several sizes, archives and scale."""

import sys
import zipfile

from benchmarks.harness import Bench, run, table

_READ_FILE = (
    "import sys; f = open(sys.argv[1], 'rb', 0); b = bytearray(1 << 19)\nwhile f.readinto(b): pass"
)
_OPEN = (
    "import sys, time; t = time.perf_counter(); import pipeprep; "
    "pipeprep.open(sys.argv[1])[0]; print(time.perf_counter() - t)"
)


def _best(command: list[object], times: int = 5) -> float:
    return min(run(command).seconds for _ in range(times))


def overheads(bench: Bench) -> str:
    out, derm = bench.work / "out", bench.corpus("derm")

    def pack(source: object, *options: object, store: str = "s.h5") -> list[object]:
        return bench.pipeprep("pack", source, out / store, *options)

    rows = [["`pipeprep --help`", f"{_best(bench.pipeprep('--help')):.2f} s"]]
    ten = min(bench.race({"": pack(bench.corpus("ten"), "--size", 256)})[""] for _ in range(3))
    rows.append(["ten images, start to exit", f"{ten:.2f} s"])

    archive = bench.work / "derm.zip"
    if not archive.exists():
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
            for path in sorted(derm.iterdir()):
                file.write(path, f"derm/{path.name}")
    sizes = (96, 224, 256)
    took = bench.race(
        {size: pack(derm, "--size", size) for size in sizes}
        | {
            "all": pack(
                derm, *(word for size in sizes for word in ("--size", size)), store="{size}.h5"
            ),
            "zip": pack(archive / "derm", "--size", 256),
        }
    )
    separate = sum(took[size] for size in sizes)
    rows.append(
        ["derm at 96, 224 and 256 px", f"{took['all']:.1f} s in one run, {separate:.1f} s in three"]
    )
    rows.append(
        ["derm from a deflated zip", f"{took[256] / took['zip']:.0%} of the folder's speed"]
    )

    command = pack(bench.corpus("derm33k"), "--size", 256)
    bench.scratch()
    first = run(command)
    rows.append(
        ["33,000 images: `pack`", f"{first.seconds:.1f} s, peak {first.peak_bytes / 1e6:.0f} MB"]
    )
    rows.append(["the same again (up to date)", f"{run(command).seconds:.2f} s"])
    pair = [sys.executable, "-c", _READ_FILE, out / "s.h5"], bench.pipeprep("verify", out / "s.h5")
    reading, verifying = map(min, *([run(one).seconds for one in pair] for _ in range(5)))
    rows.append(
        ["`verify` of its 6.5 GB", f"{verifying:.2f} s; reading the file takes {reading:.2f} s"]
    )
    return table(["job", "result"], rows)


def scale(bench: Bench) -> str:
    rows = []
    for name, count in (("tiny100k", 100_000), ("tiny1m", 1_000_000)):
        source, store = bench.corpus(name), bench.scratch() / "s.h5"
        labels = bench.work / f"{name}.csv"
        labels.write_text("id,label\n" + "".join(f"{k:07},{k % 10}\n" for k in range(count)))
        packed = run(bench.pipeprep("pack", source, store, "--size", 32, "--labels", labels))
        opening = min(
            float(run([bench.python("plain"), "-c", _OPEN, store]).output) for _ in range(3)
        )
        each = packed.seconds / count * 1e6
        rows.append(
            [f"{count:,}", f"{each:.0f}", f"{packed.peak_bytes / 1e6:.0f}", f"{opening:.2f}"]
        )
    return table(
        ["64 px JPEGs to 32", "microseconds an image", "peak MB", "import, open, read a row: s"],
        rows,
    )
