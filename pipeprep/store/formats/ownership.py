"""Which files in a resized folder are pipeprep's to replace, and which are the user's."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from pipeprep.files.names import from_system
from pipeprep.imaging.registry import open_picture
from pipeprep.model import limits
from pipeprep.model.errors import BadImage, Fault, StoreError
from pipeprep.model.wording import counted

WORKSPACE = ".pipeprep-work"


def survey(folder: Path, lengths: dict[str, int]) -> tuple[set[str], set[str]]:
    """The names of pipeprep's files and of the user's, given the lengths of those it recorded."""
    ours: set[str] = set()
    theirs: set[str] = set()
    for parent, subfolders, files in os.walk(folder):
        subfolders[:] = [name for name in subfolders if name != WORKSPACE]
        prefix = (Path(parent).relative_to(folder).as_posix() + "/").removeprefix("./")
        # A link to a folder could lead a write out of this one.
        links = [name for name in subfolders if os.path.islink(os.path.join(parent, name))]
        theirs.update(from_system(prefix + name) for name in links)
        for file in files:
            name = from_system(prefix + file)
            if name in lengths and _is_ours(f"{parent}/{file}", lengths[name]):
                ours.add(name)
            else:
                theirs.add(name)
    return ours, theirs


def _is_ours(path: str, length: int) -> bool:
    """For a file whose name is in the record, and which was written with this length.

    One of another length is ours, damaged, unless it decodes: then the user has replaced it.
    """
    with suppress(OSError):
        if os.path.getsize(path) == length:
            return True
    if (data := content_of(path)) is None:
        return False
    try:
        open_picture(data).prove_decodable()
    except BadImage:
        return True
    return False


def content_of(path: str) -> bytes | None:
    """None for a file that cannot be read, or is too large to be one that pipeprep wrote."""
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size <= limits.ROW_BYTES:
            return file.read()
    return None


def refuse_users_files(label: str, names: Collection[str], theirs: set[str]) -> None:
    folders = set(map(os.path.dirname, names))
    parents = {path.as_posix() for name in folders for path in (Path(name), *Path(name).parents)}
    taken = {name.casefold() for name in theirs}  # The disk may not tell letter case apart.
    if in_the_way := [name for name in [*names, *parents] if name.casefold() in taken]:
        raise StoreError(
            f"{label} holds {counted(len(in_the_way), 'file')} that pipeprep did not write, where "
            "its own would go",
            [Fault(name, "is in the way") for name in in_the_way],
            "Choose another folder, or move them; --overwrite will not replace them. If they are "
            "from a resize that was never finished, delete them.",
        )
