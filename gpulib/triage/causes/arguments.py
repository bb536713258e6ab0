"""An argument that does not fit its RawKernel. The real CuPy passes it, and the adapter raises."""

from dataclasses import replace

from gpulib.triage.causes.experiments import behind_failure, instrumented, may_hide_a_cause
from gpulib.triage.finding import Finding
from gpulib.triage.probes.arguments import Mismatch
from gpulib.triage.runs import Runs


def find(runs: Runs) -> Finding | None:
    fault = runs.first.fault
    may_be_a_bad_call = fault is not None and fault.kind == "crash" and not fault.code
    if not (may_hide_a_cause(fault) or may_be_a_bad_call) or not (run := instrumented(runs)):
        return None
    for mismatch in run.all(Mismatch):
        return behind_failure(runs, mismatch.fault, replace(runs.plain, blocking=True))
    return None
