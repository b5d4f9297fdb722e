"""Finding the images among the files of a tree."""

import re
from collections.abc import Iterator

from pipeprep.files.listing import Listing
from pipeprep.files.litter import (
    is_backup,
    is_document,
    is_gis_sidecar,
    is_litter_folder,
    is_table_or_text,
)
from pipeprep.files.resize_record import RECORD_NAME, UNFINISHED_NAME, read_records
from pipeprep.files.tree import File, Tree, Unreachable
from pipeprep.imaging.registry import (
    HEAD_BYTES,
    IMAGE_SUFFIXES,
    image_kind,
    split_suffix,
)
from pipeprep.model import limits
from pipeprep.model.errors import DataError, Fault
from pipeprep.model.wording import counted
from pipeprep.system.progress import Advance
from pipeprep.system.read_ahead import read_ahead

_RESIZE_MARKS = (UNFINISHED_NAME, RECORD_NAME)
_EXTENSION = re.compile(r"\.[0-9]*[A-Za-z]\w*$")
_PARTIAL_SUFFIXES = (".part", ".partial", ".crdownload", ".download")
_ERROR_PAGE = re.compile(rb"\s*([<{]|$)")  # HTML, XML, JSON or nothing at all


def list_images(
    tree: Tree,
    advance: Advance | None = None,
    exclude: tuple[str, ...] = (),
    any_kind: bool = False,
) -> Listing:
    """Every file that is an image, or claims to be. `exclude` holds the prefixes of outputs.

    With `any_kind`, every file that is not a table or text.
    """
    listing, others = Listing(tree, any_kind=any_kind), _OtherFiles(tree, any_kind)
    marks = []  # the files that `pipeprep resize` leaves in its output
    unknown = []  # those that must be told by their content

    def add(file: File, token: int) -> None:
        listing.add(file, token)
        if advance and len(listing.names) % 1000 == 0:
            advance(1000)

    for file, token in tree.walk():
        if exclude and f"{file.name}/".startswith(exclude):
            continue
        name = file.name.rpartition("/")[2]
        if name.startswith("."):
            if name in _RESIZE_MARKS:
                marks.append(file)
        elif name[name.rfind(".") :].lower() in IMAGE_SUFFIXES or _is_partial_image(name):
            add(file, token)
        elif _may_be_image(name, any_kind):
            unknown.append((file, token))
    heads = read_ahead(others.head_of, [file for file, _ in unknown], threads=tree.most_requests)
    for (file, token), head in zip(unknown, heads, strict=True):
        if others.is_image(file, token, head):
            add(file, token)
    others.refuse_unreachable()
    for file, token in others.failed_downloads(listing.names):
        listing.add(file, token)
    marks += [file for name in _RESIZE_MARKS for file in tree.above(name)]
    try:
        small = [file for file in marks if file.size <= limits.MANIFEST_BYTES]
        images = map(File, listing.names, listing.sizes, listing.places)
        listing.resized, passed_over = read_records(tree, small, images)
    except OSError as error:
        raise DataError(f"cannot read a resize record of {tree.label}: {error.strerror}") from None
    if passed_over:
        return listing.only(lambda name: not name.startswith(passed_over))
    return listing


def _is_partial_image(name: str) -> bool:
    stem, _, ending = name.lower().rpartition(".")
    return f".{ending}" in _PARTIAL_SUFFIXES and split_suffix(stem)[1] in IMAGE_SUFFIXES


def _may_be_image(name: str, any_kind: bool) -> bool:
    is_text = is_table_or_text(name) if any_kind else is_document(name)
    return not (is_text or is_backup(name) or is_gis_sidecar(name))


class _OtherFiles:
    """Sorts out the files whose names do not end as an image's does."""

    def __init__(self, tree: Tree, any_kind: bool) -> None:
        self._tree, self._any_kind = tree, any_kind
        self._unreachable: list[Fault] = []
        self._images_lack_extensions = False
        self._doubtful: list[tuple[File, int, bytes]] = []  # no extension, and no image inside

    def head_of(self, file: File) -> bytes | OSError:
        try:
            return self._tree.read(file, HEAD_BYTES)
        except OSError as error:
            return error

    def is_image(self, file: File, token: int, head: bytes | OSError) -> bool:
        name = file.name.rpartition("/")[2]
        if isinstance(head, Unreachable):
            if not is_litter_folder(name):
                self._unreachable.append(Fault(file.name, str(head.strerror)))
            return False
        if isinstance(head, OSError):
            if not file.size:  # a pipe, a socket or a device
                return False
            head = b""
        if self._any_kind:
            return True
        has_extension = _EXTENSION.search(name)
        if image_kind(head):
            self._images_lack_extensions |= not has_extension
            return True
        if not has_extension:
            self._doubtful.append((file, token, head))
        return False

    def refuse_unreachable(self) -> None:
        """This stops even with --skip-bad: a missing class folder would renumber the others."""
        if self._unreachable:
            raise DataError(
                f"{counted(len(self._unreachable), 'name')} in {self._tree.label} cannot be "
                "reached, and may be a folder of images",
                sorted(self._unreachable, key=lambda fault: fault.name),
                "Mount the disk or repair the link; or remove it, if it holds no images.",
            )

    def failed_downloads(self, images: list[str]) -> Iterator[tuple[File, int]]:
        """Files without an extension that should have been images, so that the job reports them.

        A file needs two of three signs: its folder has images, other images lack an extension
        too, and it holds an error page or nothing.
        """
        folders = {name.rpartition("/")[0] for name in images} if self._doubtful else set()
        for file, token, head in self._doubtful:
            among_images = file.name.rpartition("/")[0] in folders
            signs = among_images, self._images_lack_extensions, bool(_ERROR_PAGE.match(head))
            if sum(signs) >= 2:
                yield file, token
