"""The line of a GPU's fault from the driver's core dump, where the emulator cannot replay it.

The driver writes no dump while CUPTI listens, so this takes a run of its own. With dumps on, a
program also runs on past its fault, with garbage. So the run is of a confined copy.
"""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpulib.faults import Fault, Line
from gpulib.isolation.coredump import line_info
from gpulib.isolation.coredump.dump import CoreDump, dumps_wanted, flush_writes
from gpulib.runtime.lines import locate
from gpulib.triage.finding import Finding, Say
from gpulib.triage.script import relative_to
from gpulib.triage.shrink.gathering import Copy, gather
from gpulib.triage.shrink.trials import Trials
from gpulib.triage.watch.probe import Probe

_EXTRA_SECONDS = 30  # to compile with line information, and to dump a GPU that is full of threads


class Dumper(Probe):
    """Turns dumps on in its process. `fault` is what the dump shows, if there is one."""

    def __init__(self) -> None:
        self.fault: Fault | None = None

    def start(self) -> None:
        self._dump, self._folder = CoreDump(), Path.cwd()
        os.environ.update(self._dump.environment)
        line_info.install()

    def finish(self) -> None:
        flush_writes()
        fault = self._dump.explain(None)
        self.fault = fault and relative_to(self._folder, fault)

    def __getstate__(self) -> dict[str, Any]:
        return {"fault": self.fault}


def add_line_from_dump(finding: Finding, say: Say) -> bool:
    """Give `finding.fault` its source line and its block. Says whether that worked."""
    fault, options = finding.fault, finding.options
    if fault is None or not dumps_wanted():
        return False
    say("running a copy of it for the driver's core dump, which has the line at fault")
    copy = gather(options.program, finding.run, fault.python_line)
    limit = 3 * finding.run.seconds + _EXTRA_SECONDS
    trials = Trials(limit, say)
    try:
        run = trials.run(
            {**copy.texts, **copy.sources, **copy.data},
            copy.args,
            stdin=copy.stdin,
            backend="cuda",
            timeout=limit,
            guard=options.guard,
            cupti=False,
            probes=(Dumper(),),
        )
    finally:
        trials.close()
    for dumper in run.probes_of(Dumper):
        dumped = dumper.fault
        if dumped and dumped.cuda_line and _is_the_same(dumped, fault):
            stack = tuple(_in_original(line, copy) for line in dumped.cuda_stack or ())
            finding.fault = replace(
                fault,
                kernel=dumped.kernel,
                cuda_line=_in_original(dumped.cuda_line, copy),
                cuda_stack=stack or None,
                block=dumped.block,
                thread=dumped.thread,
                source=dumped.source,
            )
            return True
    return False


def _is_the_same(dumped: Fault, fault: Fault) -> bool:
    """A Numba kernel's full name holds its plain one."""
    same_kernel = fault.kernel is None or str(dumped.kernel) in fault.kernel
    return dumped.kind == fault.kind and same_kernel


def _in_original(line: Line, copy: Copy) -> Line:
    """A notebook's cells stand one after another in the copy: take the last that starts in time."""
    starts = {
        before: file
        for file, (name, before) in copy.places.items()
        if name == line.file and before < line.number
    }
    if not starts:
        return line
    return locate((starts[max(starts)], line.number - max(starts))) or line
