import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import pipeprep
from tests.drawing import put

PIPEPREP = [sys.executable, "-m", "pipeprep"]


def cli(*arguments, **settings):
    done = subprocess.run(
        [*PIPEPREP, *map(str, arguments)], capture_output=True, text=True, timeout=120, **settings
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def python(code, *arguments, **settings):
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=600,
        **settings,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def packed(source, path="s.h5", **options):
    pipeprep.pack(source, path, **{"quiet": True} | options)
    return pipeprep.open(path)


def pixels_of(content, name="a.png", **options):
    """One image's stored pixels."""
    folder = Path(tempfile.mkdtemp(dir="."))
    put(folder / "in" / name, content)
    return packed(folder / "in", folder / "s.h5", **options)[0]


def bytes_of(path):
    """Every byte of a file or folder, hidden files included."""
    path = Path(path)
    if path.is_file():
        return path.read_bytes()
    return {
        str(file.relative_to(path)): file.read_bytes() for file in path.rglob("*") if file.is_file()
    }


def flip(path, position, bits=1):
    with open(path, "r+b") as file:
        file.seek(position)
        (byte,) = file.read(1)
        file.seek(position)
        file.write(bytes([byte ^ bits]))


def damage_row(path, row):
    stored = pipeprep.open(path).stored
    place = stored.contents.rows[row]
    flip(stored.parts[place["part"]], int(place["offset"] + place["length"] // 2))


def psnr(first, second):
    error = np.mean((np.asarray(first, float) - np.asarray(second, float)) ** 2)
    return 10 * np.log10(255**2 / max(error, 1e-6))
