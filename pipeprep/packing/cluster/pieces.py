"""How a cluster's workers write into an output's workspace without being able to harm it.

Dask may run a task twice, and a worker may outlive its run. So no worker is given a file to write.
The coordinator opens an *inbox* in a new draft, and each run of a task begins a *piece* there: a
small draft of its own, under a random name. When all is synced, the worker marks it as finished.

* Only a finished piece's files can become the store's, and by then nothing writes to them.
* An unfinished piece is only read, and its rows count only if they match their checksums.
* The inbox is closed by renaming it, so a late worker finds no folder and stops.

The inbox's name is random as well. A worker that finds it, and whose piece the coordinator then
finds in it, shares the disk.
"""

import errno
import secrets
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from pipeprep.packing.cluster.connection import Cluster
from pipeprep.packing.output.draft import Draft, DraftWriter
from pipeprep.store.formats.contract import Layout


@contextmanager
def inbox_of(draft: Draft) -> Iterator[Path]:
    """Afterwards its pieces are `draft.pieces()`. A draft that is left with no rows is removed."""
    try:
        yield draft.open_inbox()
    finally:
        draft.close_inbox()
        if not draft.has_rows():
            draft.remove()


def why_unwritable(cluster: Cluster, inboxes: Sequence[Path]) -> str | None:
    """Why not every worker can write to these inboxes, found by having each try."""
    for inbox in inboxes:
        for worker, answer in cluster.ask_each(partial(_begin_piece, inbox)).items():
            if not isinstance(answer, Draft):
                return f"{worker} cannot write there ({cause_of(answer)})"
            if not answer.folder.is_dir():
                return f"what {worker} writes there cannot be seen here"
            answer.remove()
    return None


def cause_of(failure: object) -> str:
    """A worker's failure to write, in words, unless it is a full disk."""
    raise_if_full(failure)
    return str(getattr(failure, "strerror", None) or failure)


def raise_if_full(failure: object) -> None:
    """After any other failure of a worker's, the coordinator does the writing itself."""
    if isinstance(failure, OSError) and failure.errno in (errno.ENOSPC, errno.EDQUOT):
        raise failure


@contextmanager
def piece_writer(inbox: Path, layout: Layout, fields: int) -> Iterator[DraftWriter]:
    """A writer for a new piece, which is finished if the block ends without an error."""
    with closing(DraftWriter.of_new(_begin_piece(inbox), layout, fields)) as writer:
        yield writer
        writer.sync()
    writer.draft.mark_finished()


def _begin_piece(inbox: Path) -> Draft:
    keys = inbox.parent.name.partition("-")[2]
    piece = Draft(inbox / f"{secrets.randbits(96)}-{keys}")
    piece.folder.mkdir()
    if piece.folder.stat().st_uid != inbox.stat().st_uid:  # The store would not be the user's own.
        piece.folder.rmdir()
        raise PermissionError(errno.EPERM, "it runs as another user")
    return piece
