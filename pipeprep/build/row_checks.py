"""Faults that no single row shows, looked for once all of an output's rows are made."""

from pipeprep.build.plan import OutputPlan, Plan
from pipeprep.build.reuse import Supply
from pipeprep.store.contents import Contents


def check_rows(plan: Plan, planned: OutputPlan, contents: Contents, supply: Supply) -> None:
    """`contents` has the rows that were not skipped. Raises DataError."""
    for number, kind in enumerate(plan.sources.kinds, -len(plan.sources.kinds)):
        kind.check(contents.index[:, number], contents.labels)
