"""`gpulib run`: a program in a Python of its own, with the adapters installed."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import closing

from gpulib.adapters.running.findings import Collector, Findings, explanation, shortened
from gpulib.faults import CheckOptions

FAULT, REFUSAL = 1, 2
PR_SET_PDEATHSIG = 1  # of <linux/prctl.h>


def run(python_args: Sequence[str], options: CheckOptions) -> int:
    """Run `python` with these arguments, print the verdict, and give the exit status."""
    with closing(Collector(options)) as collector:
        environment = os.environ | collector.environment()
        command = [sys.executable, *python_args]
        status = _wait(subprocess.Popen(command, env=environment, preexec_fn=_end_with_parent))
        findings = collector.take()
    print(_verdict(findings, status), file=sys.stderr)
    if findings.faults:
        return FAULT
    if findings.refusals:
        return REFUSAL
    return status if status >= 0 else 128 - status  # as a shell reports a signal


def _end_with_parent() -> None:
    """The program shares our process group, to keep the terminal. So only it is killed."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def _wait(process: subprocess.Popen[bytes]) -> int:
    """The program decides what a signal means. Ctrl-C reaches it from the terminal itself."""
    signal.signal(signal.SIGINT, lambda number, frame: None)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, frame: process.send_signal(number))
    return process.wait()


def _verdict(findings: Findings, status: int) -> str:
    lines = [f"warning: {warning}" for warning in findings.warnings]
    lines += [f"refused: {refusal}" for refusal in findings.refusals]
    lines += map(str, findings.faults)
    if status and findings.hints and not (findings.faults or findings.refusals):
        lines.append(explanation(findings.hints))
    if findings.faults:
        ending = "a kernel faulted."
    elif findings.refusals:
        ending = "the program needs something that is not served."
    elif status < 0:
        ending = f"the program was ended by {signal.Signals(-status).name}."
    elif status:
        ending = f"the program failed, with status {status}."
    elif findings.handled > 0:
        ending = "no kernel faulted outside isolate() and trace()."
    else:
        ending = "no kernel faulted."
    lines += [f"gpulib: {ending}", *(f"  {sentence}" for sentence in findings.coverage())]
    return shortened("\n".join(dict.fromkeys(lines)))
