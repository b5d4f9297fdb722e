"""`pack` and `resize` beside the peers."""

from benchmarks.corpora import CORPORA
from benchmarks.harness import PEERS, Bench, table

_RIVALS = ("opencv", "libvips", "dali")
_TUNED = "opencv-tuned"
_MAIN = ("derm", "photo", "leaf", "camera")
_OTHERS = (
    ("derm", 96),
    ("photo", 96),
    ("photo", 512),
    ("png", 224),
    ("progressive", 224),
    ("stains", 256),
)


def peer_command(
    bench: Bench, name: str, source: object, size: int, encoding: str, environment: str = "peers"
):
    python, output = bench.python(environment), bench.work / "out" / "peer"
    return python and [
        python,
        PEERS / "write.py",
        name,
        source,
        output,
        size,
        encoding,
        bench.threads,
    ]


def our_command(
    bench: Bench,
    output: str,
    source: object,
    size: int,
    *options: object,
    environment: str = "plain",
):
    command = "pack" if "." in output else "resize"
    path = bench.work / "out" / output
    return bench.pipeprep(command, source, path, "--size", size, *options, environment=environment)


def main_job(bench: Bench) -> str:
    rates = {}
    for name in _MAIN:
        source, size = bench.corpus(name), CORPORA[name].size
        commands = {
            "pack .h5 (raw)": our_command(bench, "s.h5", source, size),
            "pack .npy (raw)": our_command(bench, "s.npy", source, size),
            "pack .tfrec (JPEG)": our_command(bench, "s.tfrec", source, size),
            "resize (JPEG)": our_command(bench, "folder", source, size),
            "pack .h5, Pillow-SIMD": our_command(bench, "s.h5", source, size, environment="simd"),
            "Pillow draft script (raw)": peer_command(bench, "pillow-draft", source, size, "raw"),
            "the same, Pillow-SIMD": peer_command(
                bench, "pillow-draft", source, size, "raw", "simd"
            ),
            "decoding alone": bench.script("plain", "decode.py", source, size, bench.threads),
        }
        for encoding in ("raw", "JPEG"):
            commands |= {
                f"{peer} ({encoding})": peer_command(bench, peer, source, size, encoding)
                for peer in (*_RIVALS, _TUNED)
            }
        rates[name] = {
            who: CORPORA[name].count / took for who, took in bench.race(commands).items()
        }
    rows = [[who, *(f"{rates[name][who]:,.0f}" for name in _MAIN)] for who in rates[_MAIN[0]]]
    for who in list(rates[_MAIN[0]])[:4]:
        kind = who[who.index("(") :]
        for label, peers in (("fastest stock peer", _RIVALS), ("tuned OpenCV", [_TUNED])):
            ratios = (
                rates[name][who] / max(rates[name][f"{peer} {kind}"] for peer in peers)
                for name in _MAIN
            )
            rows.append([f"**{who} / {label}**", *(f"**{ratio:.2f}x**" for ratio in ratios)])
    _chart(bench, rates)
    return table(["images/s", *(f"{name}, {CORPORA[name].size}" for name in _MAIN)], rows)


def other_sources(bench: Bench) -> str:
    rows = []
    for name, size in _OTHERS:
        source = bench.corpus(name)
        channels = ["--channels", "red,green,blue,yellow"] * (name == "stains")
        commands = {peer: peer_command(bench, peer, source, size, "raw") for peer in _RIVALS}
        commands["decoder"] = bench.script("plain", "decode.py", source, size, bench.threads)
        commands["ours"] = our_command(bench, "s.h5", source, size, *channels)
        if name == "png":
            commands["extra"] = our_command(bench, "s.h5", source, size, environment="dev")
        took = bench.race(commands)
        rival, count = min(_RIVALS, key=took.get), CORPORA[name].count
        for who, label in (("ours", ""), ("extra", ", with imagecodecs")):
            if who in took:
                rows.append(
                    [
                        f"{name}, {size}{label}",
                        f"{count / took[who]:,.0f}",
                        f"{count / took[rival]:,.0f} ({rival})",
                        f"{took[rival] / took[who]:.2f}x",
                        f"{took[who] / took['decoder'] - 1:+.0%}",
                    ]
                )
    return table(
        ["pack .h5", "images/s", "fastest peer", "ratio", "time against decoding alone"], rows
    )


def _chart(bench: Bench, rates: dict[str, dict[str, float]]) -> None:
    """An SVG of the raw-row race, each corpus on its own scale."""
    bars = {
        "pack .h5 (raw)": "pipeprep",
        f"{_TUNED} (raw)": "tuned OpenCV",
        "Pillow draft script (raw)": "Pillow draft",
        "opencv (raw)": "OpenCV",
        "libvips (raw)": "libvips",
        "dali (raw)": "DALI",
    }
    shapes = []
    for place, (name, measured) in enumerate(rates.items()):
        left, top = 10 + place % 2 * 380, 22 + place // 2 * 160
        title = f"{name} to {CORPORA[name].size} px, images/s"
        shapes.append(f'<text x="{left}" y="{top}" font-weight="bold">{title}</text>')
        for line, (who, label) in enumerate(bars.items()):
            y, width = top + 10 + 21 * line, 210 * measured[who] / max(map(measured.get, bars))
            color = "#aab" if line else "#1a7f5a"
            shapes += [
                f'<text x="{left}" y="{y + 13}">{label}</text>',
                f'<rect x="{left + 100}" y="{y}" width="{width:.0f}" height="16" fill="{color}"/>',
                f'<text x="{left + 105 + width:.0f}" y="{y + 13}">{measured[who]:,.0f}</text>',
            ]
    style = 'font-family="sans-serif" font-size="13"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="760" height="330" {style}>'
    background = '<rect width="760" height="330" fill="white"/>'
    (bench.work / "writing.svg").write_text("\n".join([opening, background, *shapes, "</svg>\n"]))
