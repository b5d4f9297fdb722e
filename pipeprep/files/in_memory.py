"""Files that are in memory already. The `place` of each holds its bytes."""

from collections.abc import Iterator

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
