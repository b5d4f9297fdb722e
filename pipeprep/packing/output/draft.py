"""A draft: an unfinished output in the workspace, as payload files and a journal of their rows.

Its folder is named `<generation>-<recipe key>-<libraries key>-<layout key>`. Rows of equal recipe
and libraries can be copied from it; with an equal layout too, writing can go on in it.

A cluster's draft has no rows of its own. It holds a smaller draft for each task, as `pieces` tells.
"""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeprep.imaging.signature import SIGNATURE_BYTES
from pipeprep.model.arrays import Array, checksum, raw_bytes
from pipeprep.model.schema import INDEX_ENTRY, PLACE
from pipeprep.packing.job import Output
from pipeprep.store.contents import Contents
from pipeprep.store.formats.contract import Layout, part_name
from pipeprep.store.payloads import frame_checksum, read_rows, runs_of
from pipeprep.system import disk
from pipeprep.system.open_files import PathOf
from pipeprep.system.read_ahead import Stopwatch, change_all

_NAME = re.compile(r"[0-9]+(-[0-9a-f]+){3}")
# Each append takes a few requests of its own. On a slow disk, this much makes up for them.
LARGEST_WRITE_BYTES = 16_000_000
_SLOW_WRITE_SECONDS = 0.005
PartPaths = Sequence[PathOf]  # one for each donor


class Journal:
    """An append-only list of finished rows, from which a killed job resumes.

    It only says where to look: a row counts once its bytes match the checksum here. Entries are
    records of uint64 fields, and on disk each is followed by a check of its own.
    """

    def __init__(self, path: Path, entry: np.dtype[np.void]) -> None:
        self.path, self.entry = path, entry
        self._fields = entry.itemsize // 8

    def read(self) -> Array:
        """The entries before the first torn one."""
        data = self.path.read_bytes() if self.path.exists() else b""
        width = self._fields + 1
        words = np.frombuffer(data, "<u8", len(data) // (8 * width) * width).reshape(-1, width)
        whole = np.logical_and.accumulate(_checks(words[:, :-1]) == words[:, -1])
        return np.ascontiguousarray(words[whole, :-1]).view(self.entry).reshape(-1)

    def append(self, entries: Array) -> None:
        words = entries.view("<u8").reshape(len(entries), self._fields)
        disk.append(self.path, raw_bytes(np.column_stack([words, _checks(words)])))

    def keep_first(self, count: int) -> None:
        self.path.touch()
        os.truncate(self.path, count * 8 * (self._fields + 1))


def row_entry(fields: int) -> np.dtype[np.void]:
    """The digest of a row's id, and for each field its source's token and its index entry."""
    return np.dtype(
        [("id", "<u8"), ("tokens", "<u8", (fields,)), ("index", INDEX_ENTRY, (fields,))]
    )


def signature_journal(folder: Path) -> Journal:
    """That of an output's workspace, or of a cluster's piece.

    Signatures are noted by their payload's checksum, so they hold wherever the payload is copied.
    """
    entry = np.dtype([("checksum", "<u8"), ("signature", "u1", (SIGNATURE_BYTES,))])
    return Journal(folder / "signatures", entry)


def _checks(words: Array) -> Array:
    """A polynomial with an odd base, which any change to one word alters; never 0 for zeros."""
    base = np.uint64(0x9E3779B97F4A7C15)
    checks: Array = (words * np.cumprod(np.full(words.shape[1], base))).sum(axis=1) + base
    return checks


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
        inbox.mkdir(0o700)  # A worker may share its files more than the user does.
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


class DamagedDonor(Exception):
    """A payload differs from its checksum, though the plan took it for intact."""


def copy_rows(
    writer: DraftWriter, rows: Array, entries: Array, donor_of: Array, paths: PartPaths
) -> None:
    """Append these planned rows, whose journal entries say where their donors have them."""
    index = entries["index"]
    with ExitStack() as stack:
        donors = [
            stack.enter_context(closing(read_rows(path, index[donor_of == number])))
            for number, path in enumerate(paths)
        ]
        for run in runs_of(index["length"].sum(axis=1), LARGEST_WRITE_BYTES):
            own, payloads = entries[run], []
            for donor in donor_of[run].tolist():
                if (row := next(donors[donor])) is None:
                    raise DamagedDonor
                payloads += row
            for name in PLACE:
                own["index"][name] = 0
            writer.append(rows[run], own, payloads)
