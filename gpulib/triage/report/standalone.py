"""repro.py: the reproducer as a plain script, for a tracker whose maintainers have no gpulib."""

import shlex

from gpulib.capture.stored import FILE
from gpulib.emulator.gpus import VARIABLE, unusual_choice
from gpulib.faults import CheckOptions, Fault
from gpulib.triage.report.reproducer import Reproducer
from gpulib.triage.report.summary import diagnosis, flags, without_controls

# A GPU runs past these without an error. Each has the compute-sanitizer tool that looks for it.
_SILENT = {
    "illegal_address": "memcheck",
    "race": "racecheck",
    "uninitialized_read": "initcheck",
    "partial_warp": "synccheck",
    "deadlock": "synccheck",
    "division_by_zero": None,
    "precision": None,
}
_WAIT = 'os.environ["CUDA_LAUNCH_BLOCKING"] = "1"  # the launch at fault raises the error itself'


def standalone_script(
    cause: Fault, fault: Fault, reproducer: Reproducer, checks: CheckOptions
) -> str:
    """`fault` is what the script gives: `cause`, or else the failure that follows from it."""
    opening = "This script shows:" if reproducer.is_verified else "It is not known if this shows:"
    lines = [opening, "", *_described(fault)]
    if (cause.kind, cause.python_line) != (fault.kind, fault.python_line):
        lines += ["", "It does not report the cause, which triage found:", "", *_described(cause)]
    if reproducer.data:
        lines += ["", f"It needs {FILE} beside it."]
    run = shlex.join(["gpulib", "run", *flags(checks), "repro.py"])
    if checks.order is not None:
        lines += ["", f"It depends on the order of threads. `{run}` has one that shows it."]
    if fault.kind in _SILENT:
        lines += ["", f"A GPU may run past this without an error. `{run}` names it."]
        if not fault.is_stream_race and (tool := _SILENT[fault.kind]):
            limit = ", if the race is in shared memory" if fault.kind == "race" else ""
            lines.append(f"So may `compute-sanitizer --tool {tool} python repro.py`{limit}.")
    if fault.kind == "nan" and reproducer.holds == "program":
        lines += ["", "A NaN raises no error by itself. `gpulib triage --nan repro.py` names it."]
    comment = "\n".join(f"# {line}".rstrip() for line in lines)
    settings = [_WAIT] if reproducer.waits else []
    if gpu := unusual_choice():  # `gpulib run` looks for this line too
        settings.append(f'os.environ.setdefault("{VARIABLE}", "{gpu}")  # what the emulator is')
    opening = "\n".join([comment, *(["", "import os", "", *settings] if settings else [])])
    return f"{opening}\n\n{reproducer.standalone}\n"


def _described(fault: Fault) -> list[str]:
    return without_controls(diagnosis(fault)).splitlines()
