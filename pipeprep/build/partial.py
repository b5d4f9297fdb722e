"""An unfinished store in the workspace: payload files in their final layout, and a journal."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pipeprep.build.journal import Journal
from pipeprep.model.arrays import Array
from pipeprep.store.contents import ROW
from pipeprep.store.formats.contract import Placement
from pipeprep.store.payloads import frame_checksum

# A row as the store will record it, the digest of its id, and its source's token.
ENTRY = np.dtype([*ROW.descr, ("id", "<u8"), ("token", "<u8")])


class Partial:
    """Its folder is named `<generation>-<recipe key>-<placement signature>`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.data = folder, folder / "data"
        generation, self.recipe_key, self.signature = folder.name.split("-")
        self.generation = int(generation)
        self.journal = Journal(folder / "journal", ENTRY)
        self._ends: dict[int, int] = {}
        self._unsynced: set[Path] = set()

    @classmethod
    def all_in(cls, workspace: Path) -> list["Partial"]:
        """Oldest first."""
        return sorted(map(cls, workspace.glob("[0-9]*-*-*")), key=lambda found: found.generation)

    @classmethod
    def begin(cls, workspace: Path, recipe_key: str, placement: Placement) -> "Partial":
        generation = max((found.generation for found in cls.all_in(workspace)), default=0) + 1
        partial = cls(workspace / f"{generation}-{recipe_key}-{placement.signature()}")
        partial.data.mkdir(parents=True)
        return partial

    def part(self, number: int) -> Path:
        return self.data / str(number)

    def cut_back(self, kept: Array) -> None:
        """Drop everything after these, the journal's first entries, so that appending can go on."""
        self.journal.keep_first(len(kept))
        ends = kept["offset"] + kept["length"] + kept["trail"]
        self._ends = dict(zip(kept["part"].tolist(), ends.tolist(), strict=True))
        for path in self.data.glob("[0-9]*"):
            if int(path.name) in self._ends:
                os.truncate(path, self._ends[int(path.name)])
                self._unsynced.add(path)
            else:
                path.unlink()

    def append(
        self, entries: Array, rows: Array, payloads: Sequence[bytes], placement: Placement
    ) -> None:
        """Write the payloads, then journal them. Fills in the entries' places."""
        entries["part"] = placement.part_of[rows]
        entries["length"] = list(map(len, payloads))
        frames = placement.frames(rows, payloads)
        if frames:
            entries["lead"] = [len(before) for before, _ in frames]
            entries["trail"] = [len(after) for _, after in frames]
            entries["frame"] = [frame_checksum(*frame) for frame in frames]
        for number in set(entries["part"].tolist()):
            members = np.flatnonzero(entries["part"] == number)
            pieces = [payloads[k] for k in members.tolist()]
            if frames:
                pieces = [
                    p for k in members.tolist() for p in (frames[k][0], payloads[k], frames[k][1])
                ]
            after = entries["length"][members] + entries["trail"][members]
            start = self._ends.get(number, placement.start)
            ends = np.cumsum(entries["lead"][members] + after) + np.uint64(start)
            entries["offset"][members] = ends - after
            with self.part(number).open("ab") as file:
                file.write(b"" if number in self._ends else bytes(start))
                file.write(b"".join(pieces))
            self._ends[number] = int(ends[-1])
            self._unsynced.add(self.part(number))
        self.journal.append(entries)

    def take_unsynced(self) -> list[Path]:
        paths, self._unsynced = self._unsynced, set()
        return [*paths, self.journal.path]

    def remove(self) -> None:
        shutil.rmtree(self.folder)
