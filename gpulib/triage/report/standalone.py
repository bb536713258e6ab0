"""repro.py: the reproducer as a plain script, for a tracker whose maintainers have no gpulib."""

from gpulib.faults import Fault
from gpulib.triage.capture import FILE
from gpulib.triage.report.reproducer import Reproducer
from gpulib.triage.report.summary import diagnosis, without_controls

# A GPU runs past these without an error. Each has the compute-sanitizer tool that looks for it.
_SILENT = {
    "illegal_address": "memcheck",
    "race": "racecheck",
    "uninitialized_read": "initcheck",
    "partial_warp": "synccheck",
    "deadlock": "synccheck",
    "division_by_zero": None,
}


def standalone_script(fault: Fault, reproducer: Reproducer) -> str:
    lines = ["This script shows:", "", *without_controls(diagnosis(fault)).splitlines()]
    if reproducer.data:
        lines += ["", f"It needs {FILE} beside it."]
    if fault.kind in _SILENT:
        lines += ["", "A GPU may run past this without an error. `gpulib run repro.py` names it."]
        if tool := _SILENT[fault.kind]:
            limit = ", if the race is in shared memory" if fault.kind == "race" else ""
            lines.append(f"So may `compute-sanitizer --tool {tool} python repro.py`{limit}.")
    comment = "\n".join(f"# {line}".rstrip() for line in lines)
    return f"{comment}\n\n{reproducer.standalone}\n"
