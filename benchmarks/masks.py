"""`pack` with masks beside an OpenCV script."""

from benchmarks.corpora import CORPORA
from benchmarks.harness import PEERS, Bench, table

_CORPORA = ("lesion_masks", "car_masks", "pet_masks")


def packing(bench: Bench) -> str:
    rows, python, out = [], bench.python("peers"), bench.work / "out"
    for name in _CORPORA:
        source, size, count = bench.corpus(name), CORPORA[name].size, CORPORA[name].count
        script = [python, PEERS / "write_masks.py", source, out / "peer", size, bench.threads]
        options = ["--size", size, "--mask-suffix", "_mask"]
        took = bench.race(
            {
                "ours": bench.pipeprep("pack", source, out / "s.h5", *options),
                "opencv": script if python else None,
            }
        )
        rates = [f"{count / took[who]:,.0f}" for who in ("ours", "opencv")]
        rows.append([f"{name}, {size}", *rates, f"{took['opencv'] / took['ours']:.2f}x"])
    return table(["pairs/s", "pack .h5", "OpenCV", "ratio"], rows)
