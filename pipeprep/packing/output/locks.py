"""One writer at a time for each output.

An output that is up to date needs no lock, nor a folder that can be written. So a build may plan
first, and take its locks only when it is about to change something.
"""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from pipeprep.packing.job import Job
from pipeprep.packing.output.draft import Draft
from pipeprep.packing.plan.existing import Existing
from pipeprep.system import workspace


class Overtaken(Exception):
    """Another writer was at work between the plan and the lock, so the plan is out of date."""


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
                output.format.recover(output.path)
                for draft in Draft.all_in(output.workspace):  # A killed run's workers may live on.
                    draft.close_inbox()
            self._stack.enter_context(taking.pop_all())
        self.held = True
        if any(old.has_changed() or Draft.all_in(old.output.workspace) for old in planned_on):
            raise Overtaken


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
