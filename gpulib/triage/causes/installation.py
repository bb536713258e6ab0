"""An error that comes of how the libraries are installed. `gpulib doctor` knows those."""

from gpulib.doctor import diagnose_error
from gpulib.triage.finding import Finding
from gpulib.triage.runs import Runs
from gpulib.watch.entries import is_kernel_fault


def find(runs: Runs) -> Finding | None:
    fault = runs.first.fault
    if fault is None or is_kernel_fault(fault):
        return None
    diagnosis = diagnose_error(f"{fault.message}\n{fault.stderr or ''}")
    if diagnosis is None:
        return None
    note = f"`gpulib doctor` finds, of {diagnosis.check}: {diagnosis.finding} {diagnosis.cure}"
    return Finding(runs.plain, fault, [note])
