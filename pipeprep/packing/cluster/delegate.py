"""Steps 2 and 3 on a cluster's workers, for an output in shards on a disk that they share.

Each *assignment* is a run of one shard's rows, which a worker renders and appends to a piece (see
`pieces`). The coordinator sends out names and reads back journals, and never sees a payload. Rows
that the workers could not write are left for `render` and `write`.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.wording import printable
from pipeprep.packing.cluster.connection import Cluster, TaskProgress
from pipeprep.packing.cluster.pieces import cause_of, inbox_of, piece_writer, why_unwritable
from pipeprep.packing.cluster.sent_work import SentWork
from pipeprep.packing.inputs.scan import Scan
from pipeprep.packing.inputs.source import checked_against_resize
from pipeprep.packing.output.draft import Draft, signature_journal
from pipeprep.packing.output.write import Written, WrittenOutput, append_made, of_right_sizes
from pipeprep.packing.plan.planning import Plan
from pipeprep.packing.plan.reuse import Donor
from pipeprep.packing.render.dispatch import most_batch_rows, task_batches
from pipeprep.packing.render.worker import Work, run_batch
from pipeprep.store.formats.contract import Layout
from pipeprep.store.payloads import members_by_part

# This bounds the size of a message, and the work that is lost with a worker.
_MOST_ROWS = 50_000
# A task costs the coordinator a few milliseconds, so only a small job has smaller ones.
_WORTHWHILE_ROWS = 500


@dataclass(frozen=True)
class _Assignment:
    """All that a worker needs. Its rows are numbered from 0."""

    work: SentWork
    scan: Scan
    needs: Array
    row_bytes: int
    inboxes: list[Path]  # one for each output
    layouts: list[Layout]
    task_progress: TaskProgress


class _Piece(NamedTuple):
    name: str
    rows: list[int]
    faults: dict[int, str]


class _Delivery(NamedTuple):
    hashes: Array
    pieces: list[_Piece]  # one for each output


def write_on_workers(plan: Plan) -> Written:
    """The outputs must be locked."""
    written = Written.nothing(plan)
    needs = written.needs()
    work = plan.work(needs)
    if reason := _why_source_stays_here(plan):
        _say_why_not(plan, reason)
        return written
    with plan.dispatcher.cluster(work) as cluster, ExitStack() as stack:
        drafts = [output.begin_draft(output.layout) for output in plan.outputs]
        inboxes = [stack.enter_context(inbox_of(draft)) for draft in drafts]
        if reason := why_unwritable(cluster, inboxes):
            _say_why_not(plan, reason)
            return written
        delivered = list(_deliveries(plan, cluster, work, needs, inboxes))
    hashes = plan.hashes.copy()
    for rows, delivery in delivered:
        hashes[rows] = delivery.hashes
    outputs = []
    for number, (planned, draft) in enumerate(zip(plan.outputs, drafts, strict=True)):
        pieces = [(rows, delivery.pieces[number]) for rows, delivery in delivered]
        fields = len(planned.contents.schema)
        outputs.append(_with_pieces(written.outputs[number], draft, pieces, fields))
    return Written(hashes, outputs)


def _why_source_stays_here(plan: Plan) -> str | None:
    listing = plan.scan.images.listing
    if plan.scan.parts is not None:
        return "a file gives several rows"
    if in_order := [one.listing.tree for one in plan.scan.catalogs if one.listing.tree.sequential]:
        return f"{in_order[0].label} can only be read in order"
    if listing.resized.lacks_any(listing.names):
        return "some files are not where `pipeprep resize` wrote them"
    return None


def _say_why_not(plan: Plan, reason: str) -> None:
    plan.job.progress.notice(
        printable(f"Rows of {plan.job.template} pass through this process, as {reason}.")
    )


def _deliveries(
    plan: Plan, cluster: Cluster, work: Work, needs: Array, inboxes: list[Path]
) -> Iterator[tuple[Array, _Delivery]]:
    """Each with the planned rows of its assignment."""
    runs = list(_runs(plan, np.flatnonzero(needs.any(axis=1)), cluster.threads))
    sent, failure = SentWork.of(work), None
    with plan.job.progress.bar("resizing", sum(map(len, runs))) as advance:
        task_progress = cluster.task_progress(advance)
        assignments = (
            _Assignment(
                sent,
                plan.scan.excerpt(rows),
                needs[rows],
                plan.row_bytes,
                inboxes,
                [output.layout.excerpt(rows) for output in plan.outputs],
                replace(task_progress, task=number),
            )
            for number, rows in enumerate(runs)
        )
        with closing(cluster.map(_try_to_write, assignments)) as results:
            for rows, result in zip(runs, results, strict=True):
                if isinstance(result, OSError):
                    failure = f"a worker cannot write there ({cause_of(result)})"
                elif not (inboxes[0] / result.pieces[0].name).is_dir():
                    failure = "what a worker writes there cannot be seen here"
                else:
                    yield rows, result
    if failure:
        _say_why_not(plan, failure)


def _runs(plan: Plan, rows: Array, threads: int) -> Iterator[Array]:
    """The rows of each assignment.

    A whole shard is best, since its piece needs no copying. But near the end of the work, and so
    throughout if the shards are few, they are cut up to keep every thread busy.
    """
    largest = max(plan.outputs, key=lambda output: output.contents.typical_row_bytes)
    remaining, fewest = len(rows), min(len(rows) / (8 * threads), _WORTHWHILE_ROWS)
    for _, members in members_by_part(largest.layout.parts(rows, 0)[:, 0]):
        shard = rows[members]
        while len(shard):
            fair_share = math.ceil(max(remaining / (2 * threads), fewest))
            run, shard = np.split(shard, [min(fair_share, _MOST_ROWS)])
            remaining -= len(run)
            yield run


def _try_to_write(assignment: _Assignment) -> _Delivery | OSError:
    """Run on a worker. A disk's error is returned, to tell it from a failure of Dask's own."""
    try:
        return _write_pieces(assignment)
    except OSError as error:
        return error


def _write_pieces(assignment: _Assignment) -> _Delivery:
    work, scan = assignment.work.received(), assignment.scan
    hashes = np.zeros(scan.tokens.shape, np.uint64)
    schemas = [request.schema for request in work.requests]
    rows, most_rows = np.arange(len(scan)), most_batch_rows(work)
    with ExitStack() as stack:
        writers = [
            stack.enter_context(piece_writer(inbox, layout, len(schema)))
            for inbox, layout, schema in zip(
                assignment.inboxes, assignment.layouts, schemas, strict=True
            )
        ]
        pieces = [_Piece(writer.draft.folder.name, [], {}) for writer in writers]
        for tasks in task_batches(scan, rows, assignment.needs, assignment.row_bytes, most_rows):
            batch = checked_against_resize(run_batch(work, tasks), scan.images)
            hashes[batch.rows] = of_right_sizes(scan, schemas, batch).hashes
            for writer, schema, piece, made in zip(
                writers, schemas, pieces, batch.made, strict=True
            ):
                piece.faults.update(made.faults)
                if len(made.rows):
                    signatures = signature_journal(writer.draft.folder)
                    append_made(writer, signatures, scan, schema, made)
                    piece.rows.extend(made.rows.tolist())
            assignment.task_progress.report(int(batch.rows[-1]) + 1, len(rows))
    return _Delivery(hashes, pieces)


def _with_pieces(
    so_far: WrittenOutput, draft: Draft, delivered: list[tuple[Array, _Piece]], fields: int
) -> WrittenOutput:
    """Each piece comes with the planned rows of its assignment."""
    faults = {
        int(rows[row]): cause for rows, piece in delivered for row, cause in piece.faults.items()
    }
    filled = [(rows[piece.rows], piece.name) for rows, piece in delivered if piece.rows]
    if not filled:
        return WrittenOutput(so_far.row_places, faults)
    rows = np.concatenate([rows for rows, _ in filled])
    donor = Donor.of_pieces(draft, [draft.piece(name) for _, name in filled], fields)
    if len(donor.ids) != len(rows):
        raise OSError("a worker's journal is incomplete")
    return WrittenOutput(so_far.row_places.with_new_rows(donor, rows), faults, len(rows))
