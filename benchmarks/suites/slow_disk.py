"""Every job and reader from a cold, slow disk, each beside the limit that the disk sets."""

import os
import shlex
import shutil
import subprocess
import time
from pathlib import Path

import pipeprep
from benchmarks import corpora
from benchmarks.harness import Bench, Command, run, table
from benchmarks.suites.reading import photo_store

_COUNT, _WRITTEN = 3000, 1500
# Each reader's environment, its name in read.py, and the store that it reads.
_READERS = {
    "Loader": ("dev", "Loader", "{}.h5"),
    "FFCV": ("ffcv", "ffcv-{}", "raw.npy"),
    "Loader, TFRecords": ("dev", "Loader", "{}.tfrec"),
    'Loader, cache="ram"': ("dev", "Loader-ram", "{}.h5"),
    "Loader, masks": ("dev", "Loader", "{}_masks.h5"),
    "Loader, two stores joined": ("dev", "Loader-joined", "{}.h5"),
    "Loader, one rank of two": ("dev", "Loader-rank", "{}.h5"),
    "Batches": ("dev", "Batches", "{}.h5"),
    "tf_dataset": ("dev", "tf_dataset", "{}.h5"),
    "Dataset in a DataLoader": ("dev", "Dataset", "{}.h5"),
    "load()": ("dev", "load", "{}.h5"),
    "stats()": ("dev", "stats", "{}.h5"),
}
_ENCODINGS = ("raw", "jpeg")


class _Disk:
    """The slow folder, and a local twin of everything in it."""

    def __init__(self, bench: Bench) -> None:
        self.bench, self.slow, self.local = bench, bench.slow, bench.work / "twin"
        self.local.mkdir(exist_ok=True)

    def add(self, name: str, source: Path) -> None:
        """Copies are kept for later runs."""
        for target in (self.local / name, self.slow / name):
            if not target.exists():
                staged = target.with_name("partial")
                shutil.rmtree(staged, ignore_errors=True)
                (shutil.copytree if source.is_dir() else shutil.copy)(source, staged)
                staged.rename(target)

    def make_cold(self) -> None:
        subprocess.run(self.bench.make_cold, shell=True, check=True)
        shutil.rmtree(os.environ["PIPEPREP_CACHE"], ignore_errors=True)

    def link_rate(self) -> float:
        """Bytes a second."""
        self.make_cold()
        command = self.bench.script("dev", "disk_limits.py", "read", self.slow / "raw.h5")
        return (self.local / "raw.h5").stat().st_size / run(command).figures["seconds"]

    def local_and_cold(self, command: Command, old_output: str = "") -> list[float]:
        """The best turn on each disk. They take turns, so that drift falls on both alike."""
        turns = [
            [self.seconds(command, root, old_output) for root in (self.local, self.slow)]
            for _ in range(self.bench.repeats)
        ]
        return [min(times) for times in zip(*turns, strict=True)]

    def seconds(self, command: Command, root: Path, old_output: str = "") -> float:
        """In the command, {} stands for the slow folder or its twin."""
        self.bench.scratch()
        shutil.rmtree(root / "out", ignore_errors=True)
        (root / "out").mkdir()
        if old_output:
            shutil.copy(self.local / old_output, self.bench.out / "s.h5")
        self.make_cold()
        if root == self.local:  # Its cache may have been emptied too.
            _read_all(root / word[3:] for word in map(str, command) if word.startswith("{}/"))
        # A virtual machine soon loses the memory that it frees, and is slow to get it back. The
        # quicker job would still find the last one's.
        time.sleep(3)
        return run([str(word).replace("{}", str(root)) for word in command]).seconds


def _read_all(paths) -> None:
    for path in paths:
        # A path that leads into a zip has the zip for its parent.
        for file in path.rglob("*") if path.is_dir() else [path, path.parent]:
            if file.is_file():
                file.read_bytes()


def packing(bench: Bench) -> str:
    """From the slow disk to a local one."""
    disk, out = _stocked(bench), bench.out / "s"
    in_zip = "{}/derm.zip/" + bench.corpus("derm", _COUNT).name
    commands = {
        "pack": _pack(bench, "{}/derm"),
        "the tuned script, on 32 threads": bench.script(
            "peers", "write.py", "opencv-tuned", "{}/derm", out, 256, "raw", 32
        ),
        "pack, with masks": _pack(bench, "{}/lesion_masks", "--mask-suffix", "_mask"),
        "pack, from a zip": _pack(bench, in_zip),
        "pack, from 1,000 class folders": _pack(bench, "{}/classes"),
    }
    times = {name: disk.local_and_cold(command) for name, command in commands.items()}
    times["an update that adds half"] = disk.local_and_cold(commands["pack"], "written.h5")
    rows = [
        [name, f"{local:.1f}", f"{cold:.1f}", f"{cold / local:.2f}x"]
        for name, (local, cold) in times.items()
    ]
    return table(["seconds", "local", "cold", "ratio"], rows)


def jobs(bench: Bench) -> str:
    """The limit is the job's time on a local disk, or the least that the slow one allows."""
    disk, few = _stocked(bench), bench.corpus("derm", _WRITTEN)
    on_link = (disk.local / "written.h5").stat().st_size / disk.link_rate()
    creating = bench.script("dev", "disk_limits.py", "create", "{}/out", bench.capped(_WRITTEN))
    commands = {
        "pack onto it": (_pack(bench, few, store="{}/out/s.h5"), on_link),
        "pack onto it, as TFRecords": (_pack(bench, few, "--shards", 8, store="{}/out/s.tfrec"), 0),
        "verify": (bench.pipeprep("verify", "{}/written.h5"), on_link),
        "info": (bench.pipeprep("info", "{}/written.h5"), on_link),
        "resize onto it": (
            bench.pipeprep("resize", few, "{}/out/small", "--size", 256),
            disk.seconds(creating, disk.slow),
        ),
        "verify of a resized folder": (bench.pipeprep("verify", "{}/resized"), 0),
    }
    rows = []
    for name, (command, least) in commands.items():
        local, cold = disk.local_and_cold(command)
        rows.append([name, *(f"{took:.2f}" for took in (local, max(local, least), cold))])
    return table(["seconds", "local", "limit", "cold"], rows)


def _pack(bench: Bench, source: object, *options: object, store: object = None) -> Command:
    return bench.pipeprep("pack", source, store or bench.out / "s.h5", "--size", 256, *options)


def reading(bench: Bench) -> str:
    """The limit is the slower of the link and the reader's first epoch from a warm local disk."""
    disk = _stocked(bench)
    link, rows = disk.link_rate(), []

    def first_epoch(environment: str, reader: str, path: Path) -> float:
        command = bench.script(environment, "read.py", reader, path, bench.threads, "once")
        return run(command).figures["first"]

    for name, (environment, reader, store) in _READERS.items():
        if not bench.python(environment):
            continue
        cells = []
        for encoding in _ENCODINGS:
            file, own = store.format(encoding), reader.format(encoding)
            cold = warm = 0.0
            for _ in range(bench.repeats):
                disk.make_cold()
                cold = max(cold, first_epoch(environment, own, disk.slow / file))
                _read_all(disk.local.glob(f"{Path(file).stem}*"))
                warm = max(warm, first_epoch(environment, own, disk.local / file))
            sized = disk.local / (f"{encoding}.h5" if name == "FFCV" else file)
            cells += [f"{cold:,.0f}", f"{cold / min(warm, link / _row_bytes(sized)):.0%}"]
        rows.append([name, *cells])
    if bench.small_memory:
        disk.make_cold()
        command = bench.script("dev", "read.py", "Loader", disk.slow / "large.h5", bench.threads)
        figures = run([*shlex.split(bench.small_memory), *command]).figures
        rate = link / _row_bytes(disk.local / "large.h5")
        name = "Loader, a store larger than memory, {} epoch"
        for epoch, key in (("first", "first"), ("later", "best")):
            rows.append([name.format(epoch), f"{figures[key]:,.0f}", f"{figures[key] / rate:.0%}"])
    header = ["first epoch, images/s", "raw", "of its limit", "JPEG", "of its limit"]
    return f"The link carries {link / 1e6:.0f} MB/s.\n\n" + table(header, rows)


def _row_bytes(path: Path) -> float:
    with pipeprep.open(path) as store:
        return store.stored.size / len(store)


def _stocked(bench: Bench) -> _Disk:
    disk, out = _Disk(bench), bench.scratch()
    if (disk.slow / "stocked").exists():
        return disk
    derm, few = bench.corpus("derm", _COUNT), bench.corpus("derm", _WRITTEN)
    masked = bench.corpus("lesion_masks", _WRITTEN)
    for number, file in enumerate(sorted(derm.iterdir())):
        (folder := out / "classes" / f"kind{number % 1000}").mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)
    options = {"size": 256, "quiet": True}
    pipeprep.pack(few, out / "written.h5", **options)
    pipeprep.resize(few, out / "resized", **options)
    made = {"derm": derm, "lesion_masks": masked, "derm.zip": corpora.zipped(derm).parent}
    made |= {name: out / name for name in ("classes", "written.h5", "resized")}
    for encoding in _ENCODINGS:
        for name in (f"{encoding}.h5", f"{encoding}.tfrec"):
            made[name] = photo_store(bench, name, 256)
        made[f"{encoding}_2.h5"] = made[f"{encoding}.h5"]
        path = made[f"{encoding}_masks.h5"] = out / f"{encoding}_masks.h5"
        pipeprep.pack(masked, path, encoding=encoding, mask_suffix="_mask", **options)
    made["raw.npy"] = photo_store(bench, "raw.npy", 256)
    for encoding in _ENCODINGS if bench.python("ffcv") else ():  # Reading once converts it.
        run(bench.script("ffcv", "read.py", f"ffcv-{encoding}", made["raw.npy"], bench.threads))
        made[f"raw.{encoding}.beton"] = made["raw.npy"].with_suffix(f".{encoding}.beton")
    if bench.small_memory:
        made["large.h5"] = out / "large.h5"
        pipeprep.pack(bench.corpus("derm", 12_000), made["large.h5"], **options)
    for name, source in made.items():
        disk.add(name, source)
    time.sleep(2)  # Files that have only just changed are not taken at their word.
    (disk.slow / "stocked").touch()
    return disk
