"""The five steps in turn, under the outputs' locks, which allow one writer at a time.

An output that is up to date needs no lock, nor a folder that can be written. So a build may plan
first, and take its locks only when it is about to change something.
"""

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from pipeprep.packing.inputs.scan import Scan
from pipeprep.packing.inputs.source import Source
from pipeprep.packing.job import Job
from pipeprep.packing.output.commit import commit
from pipeprep.packing.output.draft import Draft
from pipeprep.packing.output.write import Written, check_space, write
from pipeprep.packing.plan.existing import Existing
from pipeprep.packing.plan.planning import Plan, make_plan
from pipeprep.packing.plan.remade_rows import with_checked_donors
from pipeprep.packing.plan.survey import Survey
from pipeprep.packing.settle.parts import by_whole_files, contradicts_guess
from pipeprep.packing.settle.settling import settle
from pipeprep.packing.summary import BuildReport, expected_size, summarize
from pipeprep.system import disk, workspace


class PlanOutOfDate(Exception):
    """Another writer was at work between the plan and the lock."""


class Locks:
    def __init__(self, job: Job, stack: ExitStack) -> None:
        """The locks are held until `stack` closes."""
        self._job, self._stack = job, stack
        self.held = False

    def take(self, planned_on: Sequence[Existing] = ()) -> None:
        """Wait for every output, unless they are held already, and finish any broken commit."""
        if self.held:
            return
        with ExitStack() as taking:
            # In one order, so that two jobs cannot each wait for the other.
            for output in sorted(self._job.outputs, key=lambda output: output.path):
                if output.workspace.parent == output.path and not output.path.exists():
                    taking.callback(_remove_if_empty, output.path)
                notice = self._job.progress.notice
                taking.enter_context(workspace.locked(output.workspace, output.label, notice))
                drafts = Draft.all_in(output.workspace)
                output.format.recover(output.path, [draft.parts for draft in drafts])
                for draft in drafts:  # A killed run's workers may live on.
                    draft.close_inbox()
            self._stack.enter_context(taking.pop_all())
        self.held = True
        if any(old.has_changed() or Draft.all_in(old.output.workspace) for old in planned_on):
            raise PlanOutOfDate

    def take_for(self, plan: Plan) -> None:
        self.take(planned_on=[output.existing for output in plan.outputs])


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def run(job: Job, source: Source) -> BuildReport:
    started = time.perf_counter()
    with disk.writing(job.template), ExitStack() as stack:
        if job.decoder and job.decoder.run:
            from pipeprep.imaging.functions.isolation import stop_children

            stack.callback(stop_children, job.decoder.run)
        locks = Locks(job, stack)
        if any(output.workspace.exists() or not output.path.exists() for output in job.outputs):
            # A folder that cannot be written is reported once there is something to write.
            with suppress(OSError):
                locks.take()
        scan = source.scan(job)
        try:
            return _steps(job, source, scan, locks, started)
        except PlanOutOfDate:  # The locks are ours now, so it cannot happen twice.
            return _steps(job, source, scan, locks, started)


def _steps(job: Job, source: Source, scan: Scan, locks: Locks, started: float) -> BuildReport:
    def with_rows(earlier: Survey | None) -> tuple[Plan, Written]:
        plan = make_plan(job, source, scan, locks.held, earlier)
        if contradicts_guess(plan):
            return with_rows(plan.survey)
        plan = with_checked_donors(plan)
        return by_whole_files(plan, _make_rows(plan, locks))

    plan, written = with_rows(None)
    if plan.survey and plan.survey.has_guesses:  # The right ones have been borne out by now.
        plan, rest = with_rows(plan.survey)
        written = rest.after(written)
    settled = settle(plan, written)
    if not all(output.up_to_date for output in settled):
        locks.take_for(plan)
    outcomes = [commit(plan, output, written.hashes, locks.held) for output in settled]
    return summarize(plan, settled, outcomes, time.perf_counter() - started)


def _make_rows(plan: Plan, locks: Locks) -> Written:
    job, before_changing = plan.job, partial(locks.take_for, plan)
    written = Written.nothing(plan)
    if any(output.new_rows for output in plan.outputs):
        before_changing()
        check_space(plan)
        for output in plan.outputs:
            if output.new_rows:
                job.progress.notice(expected_size(plan, output))
        if job.can_delegate:
            from pipeprep.packing.cluster.delegate import write_on_workers

            written = write_on_workers(plan)
    with closing(plan.render(written.needs())) as batches:
        return write(plan, written, batches, before_changing)
