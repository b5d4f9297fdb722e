"""The five steps in turn, under the outputs' locks."""

import time
from contextlib import ExitStack, closing, suppress

from pipeprep.packing.inputs.sources import Sources, scan
from pipeprep.packing.job import Job
from pipeprep.packing.output.commit import commit
from pipeprep.packing.output.locks import Locks, Overtaken
from pipeprep.packing.output.write import Written, check_space, write
from pipeprep.packing.plan.planning import make_plan
from pipeprep.packing.render.rendering import render
from pipeprep.packing.settle.settling import settle
from pipeprep.packing.summary import BuildReport, announce, summarize
from pipeprep.system import disk


def run(job: Job) -> BuildReport:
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
        sources = scan(job)
        try:
            return _steps(job, sources, locks, started)
        except Overtaken:  # The locks are ours now, so it cannot happen twice.
            return _steps(job, sources, locks, started)


def _steps(job: Job, sources: Sources, locks: Locks, started: float) -> BuildReport:
    plan = make_plan(job, sources, locks.held)

    def before_changing() -> None:
        locks.take(planned_on=[output.existing for output in plan.outputs])

    written = Written.nothing(plan)
    if any(output.new_rows for output in plan.outputs):
        before_changing()
        check_space(plan)
        announce(plan)
        if job.can_delegate:
            from pipeprep.packing.cluster.delegate import write_on_workers

            written = write_on_workers(plan)
    with closing(render(plan, written.needs())) as batches:
        written = write(plan, written, batches, before_changing)
    settled = settle(plan, written)
    if not all(output.up_to_date for output in settled):
        before_changing()
    outcomes = [commit(plan, output, written.hashes, locks.held) for output in settled]
    return summarize(plan, settled, outcomes, time.perf_counter() - started)
