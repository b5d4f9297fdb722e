"""Draws the README's chart from what the suites `packing`, `readers` and `crops` last saved."""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from benchmarks.suites.writing import H5, TFREC, expert, fastest_stock

_PACKING_TITLES = {
    "derm, 256": "1024 px skin JPEGs to 256 px",
    "photo, 224": "1024 px detailed JPEGs to 224 px",
    "photo, 512": "1024 px detailed JPEGs to 512 px",
    "leaf, 256": "800 px leaf JPEGs to 256 px",
    "camera, 256": "2 to 18 megapixel JPEGs to 256 px",
    "png, 224": "1024 px PNGs to 224 px",
}
_CROP_TITLES = {
    "raw 256, crop to 256": "Raw 256 px store, random crop and flip",
    "jpeg 256, crop to 256": "JPEG 256 px store, random crop and flip",
    "jpeg 512, crop to 224": "JPEG 512 px store, random crop to 224 and flip",
}
# The chart has a background of its own, so it is legible where the page and the browser disagree.
_STYLE = """
text { font: 13px Helvetica, Arial, "DejaVu Sans", sans-serif; fill: #1f2328 }
.heading { font-size: 18px; font-weight: bold } .title { font-weight: bold } .note { fill: #59636e }
.card { fill: #ffffff; stroke: #d1d9e0 } .ours { fill: #1a7f5a } .peer { fill: #a5afba }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .note { fill: #9aa4af }
  .card { fill: #0d1117; stroke: #3d444d } .ours { fill: #3fb983 } .peer { fill: #606a76 }
}
"""
_MARGIN, _PANEL, _LABEL, _LONGEST_BAR, _LINE = 20, 430, 115, 170, 19


@dataclass(frozen=True)
class Group:
    """One job's bars, on a scale of their own. The first is pipeprep's."""

    title: str
    rates: dict[str, float]


def packing_groups(results: dict[str, dict[str, float]]) -> list[Group]:
    groups = []
    for job, rates in results.items():
        bars = {"pipeprep": min(rates[H5], rates[TFREC])}
        tuned, stock = expert(rates, "raw"), fastest_stock(rates, "raw")
        if tuned != stock:
            bars[tuned.removesuffix(" (raw)")] = rates[tuned]
        bars["stock " + stock.removesuffix(" (raw)")] = rates[stock]
        groups.append(Group(_PACKING_TITLES[job], bars))
    return groups


def reading_groups(readers: dict[str, Any], crops: dict[str, Any]) -> list[Group]:
    if not readers["FFCV, raw"]:
        raise SystemExit(
            "The chart needs FFCV's figures; docs/benchmarks.md says how to install it."
        )
    groups = []
    for encoding, title in (("raw", "Raw 256 px store"), ("JPEG", "JPEG 256 px store")):
        ours, theirs = readers[f"Loader, {encoding}"], readers[f"FFCV, {encoding}"]
        groups.append(Group(title, {"pipeprep": ours["256"], "FFCV": theirs["256"]}))
    for job, rates in crops.items():
        groups.append(
            Group(_CROP_TITLES[job], {"pipeprep": rates["Loader"], "FFCV": rates["FFCV"]})
        )
    return groups


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{style}">{escape(words)}</text>'


def _panel(left: int, heading: str, note: str, groups: list[Group]) -> tuple[list[str], int]:
    """The shapes, and how far down they reach."""
    shapes, y = [_text(left, 36, heading, "heading"), _text(left, 56, note, "note")], 56
    for group in groups:
        y += _LINE + 10
        shapes.append(_text(left, y, group.title, "title"))
        for name, rate in group.rates.items():
            y += _LINE
            x, width = left + _LABEL, _LONGEST_BAR * rate / max(group.rates.values())
            style = "ours" if name == "pipeprep" else "peer"
            shapes += [
                _text(left, y, name),
                f'<rect x="{x}" y="{y - 12}" width="{width:.0f}" height="15" class="{style}"/>',
                _text(x + width + 6, y, f"{rate:,.0f}"),
            ]
    return shapes, y


def draw(packing: list[Group], reading: list[Group], cores: int) -> str:
    left, bottom = _panel(
        _MARGIN, "Packing, once", f"images a second on {cores} cores; longer is faster", packing
    )
    right, y = _panel(
        _MARGIN + _PANEL, "Reading, every epoch", "images a second, in shuffled batches", reading
    )
    notes = [
        "Each group of bars has its own scale.",
        "Packing: the slower of HDF5 and TFRecord, beside the",
        "fastest of stock OpenCV, libvips and DALI, and beside",
        "an expert's script that shrinks JPEGs as it decodes.",
        "Reading: pipeprep's PyTorch loader, with no OpenCV.",
    ]
    bottom = max(bottom, y + (len(notes) + 1) * _LINE)
    for number, note in enumerate(reversed(notes)):
        right.append(_text(_MARGIN + _PANEL, bottom - number * _LINE, note, "note"))
    width, height = 2 * _PANEL, bottom + _MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}" role="img">',
        "<title>Images a second: pipeprep beside other tools, packing and reading</title>",
        f"<style>{_STYLE}</style>",
        f'<rect x="0.5" y="0.5" width="{width - 1}" height="{height - 1}" rx="8" class="card"/>',
        *left,
        *right,
        "</svg>\n",
    ]
    return "\n".join(lines)


def _saved(work: Path, suite: str) -> dict[str, Any]:
    path = work / "results" / f"{suite}.json"
    if not path.exists():
        raise SystemExit(f"{path} is missing: run the suite `{suite}` first.")
    return json.loads(path.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("--work", type=Path, default=Path(".bench"))
    parser.add_argument("--output", type=Path, default=Path("docs/pictures/speeds.svg"))
    arguments = parser.parse_args()
    packing, readers, crops = (
        _saved(arguments.work, suite) for suite in ("packing", "readers", "crops")
    )
    chart = draw(
        packing_groups(packing["rates"]),
        reading_groups(readers["rates"], crops["rates"]),
        packing["cores"],
    )
    arguments.output.write_text(chart)


if __name__ == "__main__":
    main()
