"""`pack` from each container: beside a folder and the container's own library, and its memory."""

import shlex
import shutil

from benchmarks import corpora
from benchmarks.container_files import KINDS, container
from benchmarks.harness import Bench, Command, run, table

_SIZE = 256
# A peer is slower and gets fewer photos, and so it is not charged for its imports.
_JOBS = (("derm", 4000, 800), ("photo", 1500, 500))
_PEERS = {"Parquet": "datasets.map", "TFRecords": "tf.data", "WebDataset": "WebLoader"}
_LARGE_BYTES = 5_000_000_000


def _pack(bench: Bench, source: object, *options: object) -> Command | None:
    arguments = source, bench.out / "s.h5", "--size", _SIZE, *options
    return bench.pipeprep("pack", *arguments, environment="dev")


def packing(bench: Bench) -> str:
    rows = []
    for name, count, fewer in _JOBS:
        folder, count, fewer = bench.corpus(name, count), bench.capped(count), bench.capped(fewer)
        labels = corpora.write_labels(bench.work / "labels.csv", range(count))
        commands = {kind: _pack(bench, container(kind, folder, count)) for kind in KINDS}
        commands["folder"] = _pack(bench, folder, "--labels", labels)
        rates = {kind: count / took for kind, took in bench.race(commands).items()}
        rows.append([f"{name}, folder", f"{rates['folder']:,.0f}", "", "", ""])
        for kind in KINDS:
            row = [f"{name}, {kind}", f"{rates[kind]:,.0f}", f"{rates[kind] / rates['folder']:.0%}"]
            if peer := _PEERS.get(kind):
                arguments = container(kind, folder, fewer), bench.scratch(), _SIZE
                command = bench.script(
                    "dev", "resize_container.py", peer, bench.threads, *arguments
                )
                theirs = fewer / run(command).figures["cpu_seconds" if bench.by_cpu else "seconds"]
                row += [f"{theirs:,.0f} ({peer})", f"{rates[kind] / theirs:.1f}x"]
            rows.append(row + [""] * (5 - len(row)))
    return table(["images/s", "pack .h5", "of the folder's", "its own library", "ratio"], rows)


def memory(bench: Bench) -> str:
    """--small-memory gives the cap. Each container is removed before the next is made."""
    folder, rows = bench.corpus("photo", 100), []
    sizes = [path.stat().st_size for path in folder.iterdir()]
    count = bench.capped(_LARGE_BYTES * len(sizes) // sum(sizes))
    for kind in KINDS:
        row: list[object] = [kind]
        for share in (count // 5, count):
            path = container(kind, folder, share)
            bench.scratch()
            done = run([*shlex.split(bench.small_memory), *_pack(bench, path)])
            row.append(f"{done.peak_bytes / 1e6:,.0f} MB")
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        rows.append(row)
    gigabytes = count * sum(sizes) / len(sizes) / 1e9
    header = ["peak memory", f"{gigabytes / 5:.1f} GB", f"{gigabytes:.1f} GB"]
    return f"{table(header, rows)}\n\nCap: {bench.small_memory or 'none'}"
