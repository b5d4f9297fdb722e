"""Running processes against the clock, and the settings that every suite shares.

A suite is a function from a `Bench` to Markdown. It gets its images from `corpus`, writes into
`scratch`, and times whole processes with `race`. A command is a list of words, or None where its
environment could not be installed.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import corpora

Command = list[object]
_SCRIPTS = Path(__file__).parent / "peers"


@dataclass(frozen=True)
class Bench:
    photos: Path
    work: Path
    threads: int
    repeats: int
    most_images: int = sys.maxsize
    by_cpu: bool = False
    slow: Path | None = None  # a folder on a slow disk
    make_cold: str = ""  # a shell command that empties that disk's cache
    small_memory: str = ""  # words that run a command in 800 MB

    @property
    def out(self) -> Path:
        """Where commands write. `scratch` empties it."""
        return self.work / "out"

    @property
    def results(self) -> Path:
        return self.work / "results"

    def save(self, suite: str, rates: object) -> None:
        """Keeps a suite's figures for the chart."""
        saved = {"cores": self.threads, "rates": rates}
        (self.results / f"{suite}.json").write_text(json.dumps(saved, indent=1))

    def capped(self, count: int) -> int:
        """How many samples a suite gets when it asks for `count`."""
        return min(count, self.most_images)

    def corpus(self, name: str, count: int) -> Path:
        """A folder with so many samples."""
        folder = corpora.build(name, self.capped(count), self.photos, self.work)
        for entry in os.scandir(folder):  # Every contestant gets a warm page cache.
            with open(entry, "rb", buffering=0) as file:
                file.read()
        return folder

    def python(self, environment: str) -> str | None:
        """The interpreter of an environment that `make bench` set up, if it could."""
        folder = self.work / "envs" / environment
        if environment == "dev":
            return sys.executable
        return str(folder / "bin" / "python") if (folder / "installed").exists() else None

    def pipeprep(self, *arguments: object, environment: str = "plain") -> Command | None:
        python = self.python(environment)
        return [Path(python).with_name("pipeprep"), *arguments] if python else None

    def script(self, environment: str, name: str, *arguments: object) -> Command | None:
        """The command that runs one of the scripts in `peers`."""
        python = self.python(environment)
        return [python, _SCRIPTS / name, *arguments] if python else None

    def scratch(self) -> Path:
        """An empty folder, with the disk done freeing what was in it."""
        shutil.rmtree(self.out, ignore_errors=True)
        self.out.mkdir(parents=True)
        os.sync()
        return self.out

    def seconds(self, done: "Run") -> float:
        return done.cpu_seconds if self.by_cpu else done.seconds

    def race(
        self, commands: dict[str, Command | None], turns: int | None = None
    ) -> dict[str, float]:
        """Best seconds of each whole process. They take turns, so that drift falls on all alike."""
        best: dict[str, float] = {}
        for _ in range(self.repeats if turns is None else turns):
            for name, command in commands.items():
                if command:
                    self.scratch()
                    keep_best(best, name, self.seconds(run(command)))
        return best


def keep_best(best: dict[Any, float], name: object, seconds: float) -> None:
    best[name] = min(seconds, best.get(name, seconds))


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int
    cpu_seconds: float
    output: str

    @property
    def figures(self) -> dict[str, Any]:
        """What a script measured itself. Its last line is JSON; libraries may print before it."""
        return json.loads(self.output.splitlines()[-1])


def run(command: Command) -> Run:
    environment = {
        name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"
    }
    with tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            env=environment,
        )
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            errors.seek(0)
            raise RuntimeError(f"failed: {' '.join(map(str, command))}\n{errors.read()[-2000:]}")
    return Run(
        seconds,
        usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024),
        usage.ru_utime + usage.ru_stime,
        output,
    )


def flags(options: dict[str, object]) -> Command:
    """The shell's spelling of a call's keywords."""
    return [
        word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)
    ]


def table(header: list[str], rows: Iterable[list[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
