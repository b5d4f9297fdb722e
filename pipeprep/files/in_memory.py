"""Files that are in memory already. The `place` of each holds its bytes."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat

from xxhash import xxh3_64_intdigest

from pipeprep.files.listing import Listing
from pipeprep.files.tree import File, Tree


class InMemory(Tree):
    def __init__(self, label: str) -> None:
        self.label = label

    def walk(self) -> Iterator[tuple[File, int]]:
        return iter(())

    def read(self, file: File, most: int | None = None) -> bytes:
        if isinstance(file.place, OSError):  # It could not be read into memory.
            raise file.place
        return bytes(file.place[:most])

    def path_of(self, name: str) -> str:
        return super().path_of(name) if name else self.label


def held_in_memory(label: str, contents: Iterable[bytes], names: Sequence[str] = ()) -> Listing:
    """Each image's part of a table or of another file, as a source file like any other."""
    listing = Listing(InMemory(label))
    for data, name in zip(contents, chain(names, repeat("")), strict=False):
        listing.add(File(name, len(data), data), xxh3_64_intdigest(data))
    return listing
