"""What each option of `pack` costs, beside decoding alone of the same files at the same size.

From the shell, both are whole processes. From Python, both are the call alone, with its imports
done. An update is set beside decoding of only the files that changed.
"""

import json
import shutil
from pathlib import Path

from benchmarks.corpora import write_labels, zipped
from benchmarks.harness import Bench, flags, keep_best, run, table

_SIZES = (96, 256, 512)
_CALLERS = ("shell", "Python")
_COUNT, _STAINS = 1000, 200
_UPDATE, _FIXED_COST = "an update of 1%", "its fixed cost: an update of one image"

# Seconds, by the row's name and the caller.
Times = dict[tuple[str, str], float]


def packing_options(bench: Bench) -> str:
    rows: dict[str, list[str]] = {}
    for size in _SIZES:
        ours, decoding = {}, {}
        for _ in range(bench.repeats):
            _time_options(bench, size, ours, decoding)
            _time_updates(bench, size, ours, decoding)
        for (name, caller), seconds in ours.items():
            cell = f"{seconds:.2f}"
            if floor := decoding.get((name, caller)):
                cell += f" ({seconds / floor:.1f}x)"
            rows.setdefault(name, []).append(cell)
    header = [f"{size} px, {caller}" for size in _SIZES for caller in _CALLERS]
    return table(
        ["seconds (times decoding alone)", *header], [[name, *row] for name, row in rows.items()]
    )


def _time_options(bench: Bench, size: int, ours: Times, decoding: Times) -> None:
    derm = bench.corpus("derm", _COUNT)
    stains, masked = bench.corpus("stains", _STAINS), bench.corpus("lesion_masks", _COUNT)
    labels = write_labels(bench.work / "labels.csv", range(bench.capped(_COUNT)))
    cases = {
        "no option": (derm, {}),
        "`--fit pad`": (derm, {"fit": "pad"}),
        "`--fit stretch`": (derm, {"fit": "stretch"}),
        "`--fit shorter`, as JPEG": (derm, {"fit": "shorter", "encoding": "jpeg"}),
        "`--dtype uint16`": (derm, {"dtype": "uint16"}),
        "`--dtype float16`": (derm, {"dtype": "float16"}),
        "`--dtype float32`": (derm, {"dtype": "float32"}),
        "`--transform`": (derm, {"transform": "benchmarks.peers.pack_call:darken"}),
        "`--folds 5`": (derm, {"labels": labels, "folds": 5}),
        "zip": (derm, {}),
        "`--channels`": (stains, {"channels": "red,green,blue,yellow"}),
        "masks": (masked, {"mask_suffix": "_mask"}),
    }
    floors = {folder: _decode(bench, folder, size) for folder in (derm, stains, masked)}
    for name, (folder, options) in cases.items():
        source = zipped(folder) if name == "zip" else folder
        for caller in _CALLERS:
            bench.scratch()
            keep_best(ours, (name, caller), _pack(bench, caller, source, size, options))
            keep_best(decoding, (name, caller), floors[folder][caller])


def _time_updates(bench: Bench, size: int, ours: Times, decoding: Times) -> None:
    source, changed = bench.scratch() / "images", bench.out / "changed"
    files = sorted(shutil.copytree(bench.corpus("derm", _COUNT), source).iterdir())
    _pack(bench, "shell", source, size, {})
    changed.mkdir()
    for file in files[::100]:
        shutil.copy(file, changed)
    floor = _decode(bench, changed, size)
    for name, some in ((_UPDATE, files[::100]), (_FIXED_COST, files[:1]), ("up to date", [])):
        for caller in _CALLERS:
            for file in some:
                _change(file)
            keep_best(ours, (name, caller), _pack(bench, caller, source, size, {}))
    for caller in _CALLERS:
        keep_best(decoding, (_UPDATE, caller), floor[caller])


def _change(file: Path) -> None:
    """Adds a comment to a JPEG, so that its bytes are like no other's and must be decoded."""
    data, comment = file.read_bytes(), file.name.encode()
    segment = b"\xff\xfe" + (len(comment) + 2).to_bytes(2) + comment
    file.write_bytes(data[:2] + segment + data[2:])


def _pack(bench: Bench, caller: str, source: Path, size: int, options: dict[str, object]) -> float:
    store, options = bench.out / "s.h5", {"size": size, **options}
    if caller == "shell":
        return bench.seconds(run(bench.pipeprep("pack", source, store, *flags(options))))
    keywords = json.dumps(options, default=str)
    done = run(bench.script("plain", "pack_call.py", source, store, keywords))
    return _own_seconds(bench, done.figures)


def _decode(bench: Bench, source: Path, size: int) -> dict[str, float]:
    done = run(bench.script("plain", "decode.py", source, size, bench.threads))
    return {"shell": bench.seconds(done), "Python": _own_seconds(bench, done.figures)}


def _own_seconds(bench: Bench, figures: dict[str, float]) -> float:
    return figures["cpu_seconds" if bench.by_cpu else "seconds"]
