"""Which files in an output folder are pipeprep's, whole or damaged, and which are the user's."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from pipeprep.files.resize_record import ResizedFile
from pipeprep.imaging.registry import open_picture
from pipeprep.model import limits
from pipeprep.model.arrays import Array, utf8
from pipeprep.model.errors import BadImage

# A file that pipeprep wrote: the digest of its name, and the key of the recipe that it follows.
CLAIM = np.dtype([(name, "<u8") for name in ("name", "recipe", "token", *ResizedFile._fields)])
WORKSPACE = ".pipeprep-work"


@dataclass
class Survey:
    whole: dict[str, int] = field(default_factory=dict)  # the claim that each file matches
    damaged: list[str] = field(default_factory=list)
    theirs: list[str] = field(default_factory=list)


def survey(folder: Path, claims: Array, unchanged: bool) -> Survey:
    """With `unchanged`, each claimed file is known to match its last claim, and is not read."""
    versions: dict[int, list[int]] = {}
    for index, digest in enumerate(claims["name"].tolist()):
        versions.setdefault(digest, []).append(index)
    checksums, sizes = claims["checksum"].tolist(), claims["size"].tolist()
    found, root = Survey(), os.path.join(folder, "")
    for name in _names_in(folder):
        mine = versions.get(xxh3_64_intdigest(utf8(name)), [])
        if mine and unchanged:
            found.whole[name] = mine[-1]
            continue
        data = read_resized(root + name) if mine else None
        digest = None if data is None else xxh3_64_intdigest(data)
        if matching := [index for index in mine if checksums[index] == digest]:
            found.whole[name] = matching[-1]
        elif data is None or (all(sizes[k] != len(data) for k in mine) and _is_sound(data)):
            # Damage does not make a sound image of another length: someone put that there.
            found.theirs.append(name)
        else:
            found.damaged.append(name)
    return found


def read_resized(path: str) -> bytes | None:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size <= limits.ROW_BYTES:
            return file.read()
    return None


def _names_in(folder: Path) -> list[str]:
    """Its files, and its links to folders, which could lead a write out of it."""
    names = []
    for parent, subfolders, files in os.walk(folder):
        subfolders[:] = [name for name in subfolders if name != WORKSPACE]
        prefix = (Path(parent).relative_to(folder).as_posix() + "/").removeprefix("./")
        links = [name for name in subfolders if os.path.islink(os.path.join(parent, name))]
        names += [prefix + name for name in files + links]
    return names


def _is_sound(data: bytes) -> bool:
    try:
        open_picture(data).prove_decodable()
    except BadImage:
        return False
    return True
