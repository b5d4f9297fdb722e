"""Running one process against the clock, and the settings that every suite shares."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks import corpora

PEERS = Path(__file__).parent / "peers"


@dataclass(frozen=True)
class Bench:
    photos: Path
    work: Path
    threads: int
    repeats: int

    def corpus(self, name: str) -> Path:
        folder = corpora.build(name, self.photos, self.work)
        for path in folder.iterdir():  # Every contestant gets a warm page cache.
            path.read_bytes()
        return folder

    def python(self, environment: str) -> str | None:
        """The interpreter of an environment that `make bench` set up, if it could."""
        folder = self.work / "envs" / environment
        if environment == "dev":
            return sys.executable
        return str(folder / "bin" / "python") if (folder / "installed").exists() else None

    def pipeprep(self, *arguments: object, environment: str = "plain") -> list[object] | None:
        python = self.python(environment)
        return [Path(python).with_name("pipeprep"), *arguments] if python else None

    def scratch(self) -> Path:
        """An empty folder, with the disk done freeing what was in it."""
        folder = self.work / "out"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        os.sync()
        return folder

    def race(self, commands: dict[str, list[object] | None]) -> dict[str, float]:
        """Best seconds of each whole process. They take turns, so that drift falls on all alike."""
        best: dict[str, float] = {}
        for _ in range(self.repeats):
            for name, command in commands.items():
                if command:
                    self.scratch()
                    best[name] = min(run(command).seconds, best.get(name, float("inf")))
        return best


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int
    cpu_seconds: float
    output: str


def run(command: list[object]) -> Run:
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
            raise SystemExit(f"failed: {' '.join(map(str, command))}\n{errors.read()[-2000:]}")
    return Run(
        seconds,
        usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024),
        usage.ru_utime + usage.ru_stime,
        output,
    )


def table(header: list[str], rows: list[list[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
