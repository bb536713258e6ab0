"""A kernel that reaches memory of its allocation, but not of the view that it was given."""

from gpulib.triage.causes import experiments, leads
from gpulib.triage.finding import Finding
from gpulib.triage.runs import Runs

_MAY_BE_MEANT = "If the kernel means to leave its view, run triage again with --allow outside_view."


def find(runs: Runs) -> Finding | None:
    if not experiments.fails_on_numbers(runs.first):
        return None
    for warning in leads.warnings(runs):
        if warning.kind == "outside_view":
            return experiments.behind_failure(runs, warning, runs.plain, _MAY_BE_MEANT)
    return None
