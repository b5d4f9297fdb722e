"""`pack` beside the fastest script that an expert would write for each job.

The script writes raw rows into one file, and checks and syncs nothing. Each ratio is that of the
slower of HDF5 and TFRecord, although only TFRecord has to encode JPEGs.
"""

from statistics import geometric_mean

from benchmarks.corpora import CORPORA
from benchmarks.harness import Bench, table
from benchmarks.writing import our_command, peer_command

_JOBS = (
    ("derm", 256, "opencv-tuned"),
    ("photo", 224, "opencv-tuned"),
    ("photo", 512, "opencv-tuned"),
    ("leaf", 256, "opencv-tuned"),
    ("camera", 256, "opencv-tuned"),
    ("png", 224, "libvips"),
)


def against_tuned(bench: Bench) -> str:
    rows, ratios = [], []
    for name, size, peer in _JOBS:
        source = bench.corpus(name)
        took = bench.race(
            {
                "peer": peer_command(bench, peer, source, size, "raw"),
                "h5": our_command(bench, "s.h5", source, size),
                "tfrec": our_command(bench, "s.tfrec", source, size),
            }
        )
        ratios.append(took["peer"] / max(took["h5"], took["tfrec"]))
        rates = (f"{CORPORA[name].count / seconds:,.0f}" for seconds in took.values())
        rows.append([f"{name}, {size}", peer, *rates, f"{ratios[-1]:.2f}x"])
    rows.append(["**geometric mean**", "", "", "", "", f"**{geometric_mean(ratios):.2f}x**"])
    return table(["images/s", "peer", "its rate", "pack .h5", "pack .tfrec", "ratio"], rows)
