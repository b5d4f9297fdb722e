"""Source files that are not read whole: to be hashed, or because they are slides."""

from collections.abc import Sequence
from functools import partial
from hashlib import file_digest
from pathlib import Path

from xxhash import xxh3_64, xxh3_64_intdigest

from pipeprep.files.listing import unreadable
from pipeprep.files.tree import File, Tree
from pipeprep.imaging.parts.slide import Slide, open_slide
from pipeprep.model.recipe import Recipe
from pipeprep.packing.inputs.scan import combined_hash, read_sample

_LARGE_BYTES = 32_000_000


class SampleFiles:
    """One sample's files. Large ones that lie on a disk stay there until they are needed."""

    def __init__(
        self, tree: Tree, files: Sequence[File | None], names: tuple[str, ...], any_kind: bool
    ) -> None:
        self._tree, self._files = tree, list(filter(None, files))
        self._read = partial(read_sample, tree, files, names, any_kind)
        large = [file for file in self._files if file.size > _LARGE_BYTES]
        paths = [Path(path) for file in large if (path := tree.path_on_disk(file))]
        self._sources: Sequence[bytes | Path] = paths if len(paths) == len(files) else self._read()

    def whole(self) -> list[bytes]:
        return [one for one in self._sources if isinstance(one, bytes)] or self._read()

    def slides(self, recipe: Recipe) -> list[Slide]:
        """Empty unless they are all slides, and of one size."""
        found = [slide for one in self._sources if (slide := open_slide(one, recipe))]
        is_alike = len({slide.size for slide in found}) == 1
        return found if is_alike and len(found) == len(self._sources) else []

    def hash(self) -> int:
        return combined_hash(list(map(self._hash_of, self._files, self._sources)))

    def _hash_of(self, file: File, source: bytes | Path) -> int:
        if isinstance(source, bytes):
            return xxh3_64_intdigest(source)
        try:
            with source.open("rb") as opened:
                return int.from_bytes(file_digest(opened, xxh3_64).digest())
        except OSError as error:
            raise unreadable(self._tree, file, error) from None
