"""A fault that the program met inside `isolate` or `%%isolate`, and then failed without."""

from dataclasses import replace

from gpulib.triage import words
from gpulib.triage.causes.experiments import behind_failure
from gpulib.triage.finding import Finding
from gpulib.triage.probes.capturing import Capturing
from gpulib.triage.probes.files import Files
from gpulib.triage.runs import Runs
from gpulib.watch.entries import Isolated, is_kernel_fault


def find(runs: Runs) -> Finding | None:
    failure, program = runs.first.fault, runs.plain.program
    faulted = [each for each in runs.first.all(Isolated) if each.fault]
    if not faulted or is_kernel_fault(failure):
        return None
    met = faulted[-1 if failure else 0]
    assert met.fault
    cell = met.site[0] if met.site else ""
    if cell not in program.isolated_cells and not (failure and is_kernel_fault(met.fault)):
        return None
    note = f"The fault happened in isolation, at {words.at(met.site)}, and the program went on."
    if cell in program.isolated_cells and met.fault.kind != "timeout":
        # The notebook up to that cell, without the magic, is what a reproducer can be made of.
        earlier = list(program.cells)[: list(program.cells).index(cell)]
        cells = {name: program.cells[name] for name in earlier}
        bare = replace(program, cells=cells | {cell: program.isolated_cells[cell]})
        checks = replace(runs.plain.checks, nan=runs.plain.checks.nan or met.fault.kind == "nan")
        changes = {"program": bare, "checks": checks, "blocking": True}
        probes = Files(), Capturing()
        run = runs.copy("unisolated", f"with {cell} out of isolation", probes=probes, **changes)
        if run and run.fault and run.fault.kind == met.fault.kind:
            fault = replace(run.fault, cuda_line=run.fault.cuda_line or met.fault.cuda_line)
            told = behind_failure(runs, fault, runs.plain, note).notes
            suspect = next(iter(run.suspects), None)
            return Finding(replace(runs.plain, **changes), fault, told, suspect)  # type: ignore[arg-type]
    return behind_failure(runs, met.fault, runs.plain, note)
