"""`pack` and `resize` beside the stock peers, an expert's script and decoding alone.

Every figure is of a whole process. The peers check and sync nothing. The stock peers are slow, so
they get fewer images, though enough to run for as long as pipeprep does; and after one turn, only
the fastest of them goes on.
"""

from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean

from benchmarks.harness import Bench, Command, flags, keep_best, table

_STOCK = {"OpenCV": "opencv", "libvips": "libvips", "DALI": "dali"}
H5, TFREC = "pack .h5 (raw)", "pack .tfrec (JPEG)"
_TUNED, _DECODING = "tuned OpenCV", "decoding alone"
# What each of our contestants writes, and in which encoding.
_OURS = {
    H5: ("s.h5", "raw"),
    "pack .npy (raw)": ("s.npy", "raw"),
    TFREC: ("s.tfrec", "JPEG"),
    "resize (JPEG)": ("folder", "JPEG"),
}

# Images a second, by contestant.
Rates = dict[str, float]


@dataclass(frozen=True)
class Job:
    corpus: str
    size: int
    count: int
    stock_count: int
    options: dict[str, object] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.corpus}, {self.size}"


_MAIN_JOBS = (
    Job("derm", 256, 6000, 2000),
    Job("photo", 224, 3000, 2000),
    Job("photo", 512, 3000, 2000),
    Job("leaf", 256, 4000, 4000),
    Job("camera", 256, 600, 360),
    Job("png", 224, 400, 400),
)
_OTHER_JOBS = (
    Job("derm", 96, 6000, 2000),
    Job("photo", 96, 3000, 2000),
    Job("progressive", 224, 600, 600),
    Job("stains", 256, 500, 500, {"channels": "red,green,blue,yellow"}),
)


def packing(bench: Bench) -> str:
    rates = {
        str(job): _race(bench, job, _contestants(bench, job), ["raw", "JPEG"]) for job in _MAIN_JOBS
    }
    bench.save("packing", rates)
    names = dict.fromkeys(name for own in rates.values() for name in own)
    rows = [
        [name, *(f"{own[name]:,.0f}" if name in own else "" for own in rates.values())]
        for name in names
    ]
    ratios = [_ratios(own) for own in rates.values()]
    ratio_rows = []
    for name in ratios[0]:
        line = [own[name] for own in ratios]
        ratio_rows.append([name, *(f"{ratio:.2f}x" for ratio in [*line, geometric_mean(line)])])
    return "\n\n".join(
        [table(["images/s", *rates], rows), table(["ratio", *rates, "geometric mean"], ratio_rows)]
    )


def other_sources(bench: Bench) -> str:
    rows = []
    for job in _OTHER_JOBS:
        source = bench.corpus(job.corpus, job.count)
        commands = {
            H5: _our_command(bench, job, source, "s.h5"),
            _DECODING: bench.script("plain", "decode.py", source, job.size, bench.threads),
        }
        rates = _race(bench, job, commands, ["raw"])
        ours, peer = rates[H5], fastest_stock(rates, "raw")
        rows.append(
            [
                job,
                f"{ours:,.0f}",
                f"{rates[peer]:,.0f} ({peer.removesuffix(' (raw)')})",
                f"{ours / rates[peer]:.2f}x",
                f"{rates[_DECODING] / ours - 1:+.0%}",
            ]
        )
    header = ["pack .h5", "images/s", "fastest stock peer", "ratio", "time against decoding alone"]
    return table(header, rows)


def fastest_stock(rates: Rates, encoding: str) -> str:
    return max((f"{peer} ({encoding})" for peer in _STOCK), key=rates.__getitem__)


def expert(rates: Rates, encoding: str) -> str:
    """An expert tunes OpenCV for JPEG. For PNG there is nothing to tune, only a tool to pick."""
    tuned = f"{_TUNED} ({encoding})"
    return tuned if tuned in rates else fastest_stock(rates, encoding)


def _ratios(rates: Rates) -> dict[str, float]:
    slower = min(rates[H5], rates[TFREC])
    ratios = {
        "**the slower of .h5 and .tfrec / the expert's script (raw)**": slower
        / rates[expert(rates, "raw")],
        "**the same / the fastest stock peer (raw)**": slower / rates[fastest_stock(rates, "raw")],
    }
    for name, (_, encoding) in _OURS.items():
        ratios[f"{name} / the expert's script"] = rates[name] / rates[expert(rates, encoding)]
        ratios[f"{name} / the fastest stock peer"] = (
            rates[name] / rates[fastest_stock(rates, encoding)]
        )
    return ratios


def _contestants(bench: Bench, job: Job) -> dict[str, Command | None]:
    """All but the stock peers."""
    source = bench.corpus(job.corpus, job.count)
    commands = {
        name: _our_command(bench, job, source, output) for name, (output, _) in _OURS.items()
    }
    commands[_DECODING] = bench.script("plain", "decode.py", source, job.size, bench.threads)
    if job.corpus == "png":
        commands["pack .h5, with imagecodecs"] = _our_command(bench, job, source, "s.h5", "dev")
        return commands
    for encoding in ("raw", "JPEG"):
        commands[f"{_TUNED} ({encoding})"] = _peer_command(
            bench, job, source, "opencv-tuned", encoding
        )
    return commands | {
        "Pillow draft script (raw)": _peer_command(bench, job, source, "pillow-draft", "raw"),
        "the same, with Pillow-SIMD": _peer_command(
            bench, job, source, "pillow-draft", "raw", "simd"
        ),
        "pack .h5, with Pillow-SIMD": _our_command(bench, job, source, "s.h5", "simd"),
    }


def _race(
    bench: Bench, job: Job, commands: dict[str, Command | None], encodings: list[str]
) -> Rates:
    """The best rate of each command, and of each stock peer writing each encoding."""
    fewer = bench.corpus(job.corpus, job.stock_count)
    stock = {
        f"{name} ({encoding})": _peer_command(bench, job, fewer, peer, encoding)
        for encoding in encodings
        for name, peer in _STOCK.items()
    }

    def rates(seconds: dict[str, float]) -> Rates:
        return {
            name: bench.capped(job.stock_count if name in stock else job.count) / took
            for name, took in seconds.items()
        }

    best = bench.race(commands | stock, turns=1)
    fastest = [fastest_stock(rates(best), encoding) for encoding in encodings]
    going_on = commands | {name: stock[name] for name in fastest}
    for name, took in bench.race(going_on, turns=bench.repeats - 1).items():
        keep_best(best, name, took)
    return rates(best)


def _our_command(
    bench: Bench, job: Job, source: Path, output: str, environment: str = "plain"
) -> Command | None:
    verb = "resize" if output == "folder" else "pack"
    options = flags({"size": job.size, **job.options})
    return bench.pipeprep(verb, source, bench.out / output, *options, environment=environment)


def _peer_command(
    bench: Bench, job: Job, source: Path, peer: str, encoding: str, environment: str = "peers"
) -> Command | None:
    arguments = peer, source, bench.out / "peer", job.size, encoding, bench.threads
    return bench.script(environment, "write.py", *arguments)
