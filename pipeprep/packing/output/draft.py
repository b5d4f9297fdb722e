"""A draft: an unfinished output in the workspace, as payload files and a journal of their rows.

Its folder is named `<generation>-<recipe key>-<libraries key>-<layout key>`. Rows of equal recipe
and libraries can be copied from it; with an equal layout too, writing can go on in it.

A cluster's draft has no rows of its own. It holds a smaller draft for each task, as `pieces` tells.
"""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeprep.model.arrays import Array, checksum
from pipeprep.packing.job import Output
from pipeprep.packing.output.journal import Journal, row_entry
from pipeprep.store.contents import Contents
from pipeprep.store.formats.contract import Layout, part_name
from pipeprep.store.payloads import frame_checksum
from pipeprep.system import disk
from pipeprep.system.read_ahead import Stopwatch, change_all

_NAME = re.compile(r"[0-9]+(-[0-9a-f]+){3}")
# Each append takes a few requests of its own. On a slow disk, this much makes up for them.
LARGEST_WRITE_BYTES = 16_000_000
_SLOW_WRITE_SECONDS = 0.005


class DraftKey(NamedTuple):
    recipe: str
    libraries: str

    @classmethod
    def of(cls, contents: Contents) -> "DraftKey":
        facts = (contents.steps, contents.schema), contents.libraries
        return cls(*(checksum(ascii(fact).encode()) for fact in facts))


class Draft:
    def __init__(self, folder: Path) -> None:
        self.folder, self.parts = folder, folder / "data"
        generation, recipe, libraries, self.layout_key = folder.name.split("-")
        self.generation, self.key = int(generation), DraftKey(recipe, libraries)

    @classmethod
    def all_in(cls, workspace: Path) -> list["Draft"]:
        """Oldest first."""
        folders = (folder for folder in workspace.glob("*") if _NAME.fullmatch(folder.name))
        return sorted(map(cls, folders), key=lambda draft: draft.generation)

    @classmethod
    def begin(cls, output: Output, key: DraftKey, layout: Layout) -> "Draft":
        last = max((draft.generation for draft in cls.all_in(output.workspace)), default=0)
        draft = cls(output.workspace / f"{last + 1}-{key.recipe}-{key.libraries}-{layout.key}")
        # Whoever may not read the output may not read its next version either.
        is_private = output.path.exists() and not output.path.stat().st_mode & 0o004
        draft.folder.mkdir(0o700 if is_private else 0o777)
        return draft

    def journal(self, fields: int) -> Journal:
        return Journal(self.folder / "journal", row_entry(fields))

    def has_rows(self) -> bool:
        path = self.journal(0).path
        if path.exists():
            return path.stat().st_size > 0
        return any(piece.has_rows() for piece in self.pieces())

    def part_path(self, number: int) -> str:
        return f"{self.parts}{os.sep}{part_name(number)}"

    def remove(self) -> None:
        disk.remove(self.folder)

    def open_inbox(self) -> Path:
        inbox = self.folder / f"inbox-{os.urandom(16).hex()}"
        inbox.mkdir(0o700)  # A worker's umask may be looser than the user's.
        return inbox

    def close_inbox(self) -> None:
        for inbox in self.folder.glob("inbox-*"):
            disk.rename(inbox, self.folder / "pieces")

    def pieces(self) -> list["Draft"]:
        """Those of its closed inbox, with the finished ones last."""
        return sorted(Draft.all_in(self.folder / "pieces"), key=Draft.is_finished)

    def piece(self, name: str) -> "Draft":
        return Draft(self.folder / "pieces" / name)

    def mark_finished(self) -> None:
        (self.folder / "finished").touch()

    def is_finished(self) -> bool:
        return (self.folder / "finished").exists()


class DraftWriter:
    """Appends rows to a draft, and syncs behind itself. Close it when done."""

    def __init__(self, draft: Draft, layout: Layout, kept: Array) -> None:
        """`kept` are the journal's first entries; whatever follows them is dropped."""
        self.draft, self._layout = draft, layout
        self._journal = draft.journal(kept["index"].shape[1])
        self._entries, self._count = [kept], len(kept)
        self._ends: dict[int, int] = {}  # of each part that exists
        self._unsynced: set[str] = set()
        self._syncing = disk.Background()
        self._is_slow = False  # whether the last write waited for the disk
        self._cut_back(kept)

    @classmethod
    def of_new(cls, draft: Draft, layout: Layout, fields: int) -> "DraftWriter":
        return cls(draft, layout, np.zeros(0, row_entry(fields)))

    def _cut_back(self, kept: Array) -> None:
        self.draft.parts.mkdir(exist_ok=True)
        self._journal.keep_first(len(kept))
        index = kept["index"].ravel()
        ends = index["offset"] + index["length"] + index["trail"]
        wanted = dict(zip(index["part"].tolist(), ends.tolist(), strict=True))
        names = [name for _, _, names in os.walk(self.draft.parts) for name in names]
        for number in map(int, filter(str.isdigit, names)):
            path = self.draft.part_path(number)
            if number in wanted:
                os.truncate(path, wanted[number])
                self._ends[number] = wanted[number]
                self._unsynced.add(path)
            else:
                os.unlink(path)

    def append(self, rows: Array, entries: Array, payloads: Sequence[bytes]) -> None:
        """Write the payloads of these planned rows, then journal their entries with the places."""
        index = entries["index"]
        index["part"] = self._layout.parts(rows, self._count)
        frames = self._layout.frames(rows, index, payloads)
        if frames:
            index["lead"].flat[:] = [len(before) for before, _ in frames]
            index["trail"].flat[:] = [len(after) for _, after in frames]
            index["frame"].flat[:] = [frame_checksum(*frame) for frame in frames]
        chunks: dict[int, list[bytes]] = defaultdict(list)
        offsets, ends = [], self._ends
        for number, part in enumerate(index["part"].ravel().tolist()):
            if part not in ends:
                ends[part] = self._layout.head_bytes if part == 0 else 0
                chunks[part].append(bytes(ends[part]))
            before, after = frames[number] if frames else (b"", b"")
            offsets.append(ends[part] + len(before))
            ends[part] = offsets[-1] + len(payloads[number]) + len(after)
            chunks[part] += before, payloads[number], after
        index["offset"].flat[:] = offsets
        writing = Stopwatch()
        change_all(self._write, chunks.items())
        self._is_slow = writing.waited() > _SLOW_WRITE_SECONDS
        self._journal.append(entries)
        self._entries.append(entries)
        self._count += len(rows)
        if self._syncing.due:
            self._syncing.start(partial(self._sync, self._take_unsynced()))

    def _write(self, part_and_chunks: tuple[int, list[bytes]]) -> None:
        part, chunks = part_and_chunks
        path, data = self.draft.part_path(part), b"".join(chunks)
        try:
            if self._is_slow and 2 * len(data) > LARGEST_WRITE_BYTES:
                disk.append_uncached(path, data, self._ends[part] - len(data))
            else:
                disk.append(path, data)
        except FileNotFoundError:  # It is the first of its sub-folder.
            Path(path).parent.mkdir(exist_ok=True)
            disk.append(path, data)
        self._unsynced.add(path)

    def entries(self) -> Array:
        """All that the journal holds."""
        return np.concatenate(self._entries)

    def sync(self) -> None:
        self._syncing.wait()
        self._sync(self._take_unsynced())

    def close(self) -> None:
        self._syncing.close()

    def _take_unsynced(self) -> list[str]:
        paths, self._unsynced = self._unsynced, set()
        return [*paths, str(self._journal.path)]

    def _sync(self, paths: list[str]) -> None:
        if self._layout.has_many_parts:
            disk.sync_many(self.draft.parts, paths)
        else:
            change_all(disk.sync, paths)
