"""repro.py: the reproducer as a plain script, for a tracker whose maintainers have no gpulib."""

from gpulib.capture.stored import FILE
from gpulib.faults import Fault
from gpulib.triage.report.reproducer import Reproducer
from gpulib.triage.report.summary import diagnosis, run_command, without_controls

# A GPU runs past these without an error. Each has the compute-sanitizer tool that looks for it.
_SILENT = {
    "illegal_address": "memcheck",
    "race": "racecheck",
    "uninitialized_read": "initcheck",
    "partial_warp": "synccheck",
    "deadlock": "synccheck",
    "division_by_zero": None,
}


def standalone_script(cause: Fault, fault: Fault, reproducer: Reproducer) -> str:
    """`fault` is what the script gives: `cause`, or else the failure that follows from it."""
    opening = "This script shows:" if reproducer.is_verified else "It is not known if this shows:"
    lines = [opening, "", *_described(fault)]
    if (cause.kind, cause.python_line) != (fault.kind, fault.python_line):
        lines += ["", "It does not report the cause, which triage found:", "", *_described(cause)]
    run = run_command()
    if reproducer.data:
        lines += ["", f"It needs {FILE} beside it."]
    if run != "gpulib run":
        lines += ["", f"Without a GPU: `{run} repro.py`."]
    if fault.kind in _SILENT:
        lines += ["", f"A GPU may run past this without an error. `{run} repro.py` names it."]
        if not fault.is_stream_race and (tool := _SILENT[fault.kind]):
            limit = ", if the race is in shared memory" if fault.kind == "race" else ""
            lines.append(f"So may `compute-sanitizer --tool {tool} python repro.py`{limit}.")
    if fault.kind == "nan" and reproducer.holds == "program":
        triage = run.replace("run", "triage")
        lines += ["", f"A NaN raises no error by itself. `{triage} --nan repro.py` names it."]
    comment = "\n".join(f"# {line}".rstrip() for line in lines)
    return f"{comment}\n\n{reproducer.standalone}\n"


def _described(fault: Fault) -> list[str]:
    return without_controls(diagnosis(fault)).splitlines()
