"""Finding the images among the files of a tree."""

import re
from collections.abc import Callable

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
_Add = Callable[[File, int], None]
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
    listing = Listing(tree, any_kind=any_kind)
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
        elif not is_document(name):
            listing.others.append(file)
    _add_by_content(listing, unknown, add)
    depths = range(1, 1 if tree.remote else len(tree.root_names) + 1)  # Each would be a request.
    marks += filter(None, (tree.above(name, depth) for name in _RESIZE_MARKS for depth in depths))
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


def _add_by_content(listing: Listing, unknown: list[tuple[File, int]], add: _Add) -> None:
    """Sort out the files whose names do not end as an image's does."""
    tree, unreachable, images_lack_extensions = listing.tree, [], False
    doubtful = []  # no extension, and no image inside

    def head_of(file: File) -> bytes | OSError:
        try:
            return tree.read(file, HEAD_BYTES)
        except OSError as error:
            return error

    heads = read_ahead(head_of, [file for file, _ in unknown], threads=tree.most_requests)
    for (file, token), head in zip(unknown, heads, strict=True):
        name = file.name.rpartition("/")[2]
        if isinstance(head, Unreachable):
            if not is_litter_folder(name):
                unreachable.append(Fault(file.name, str(head.strerror)))
            continue
        if isinstance(head, OSError):
            if not file.size:  # a pipe, a socket or a device
                continue
            head = b""
        if listing.any_kind or image_kind(head):
            images_lack_extensions |= not _EXTENSION.search(name)
            add(file, token)
            continue
        listing.others.append(file)
        if not _EXTENSION.search(name):
            doubtful.append((file, token, head))
    if unreachable:  # Even with --skip-bad: a missing class folder would renumber the others.
        raise DataError(
            f"{counted(len(unreachable), 'name')} in {tree.label} cannot be reached, and may be a "
            "folder of images",
            sorted(unreachable, key=lambda fault: fault.name),
            "Mount the disk or repair the link; or remove it, if it holds no images.",
        )
    # A failed download is listed, so that the job reports it. It needs two of three signs: its
    # folder has images, other images lack an extension too, and it holds an error page or nothing.
    folders = {name.rpartition("/")[0] for name in listing.names} if doubtful else set()
    for file, token, head in doubtful:
        among_images = file.name.rpartition("/")[0] in folders
        if among_images + images_lack_extensions + bool(_ERROR_PAGE.match(head)) >= 2:
            add(file, token)
