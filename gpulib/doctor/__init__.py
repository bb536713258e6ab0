"""`gpulib doctor`: what is wrong with this machine's CUDA set-up, and the cure.

Start at `command.py`. `probes.py` collects facts, each in a child process. `toolkit.py` and
`libraries.py` judge them, and `wheels.py` explains a library of NVIDIA's that does not load.
`reports.py` is what triage asks of all this.
"""

from gpulib.doctor.reports import diagnose_error, versions

__all__ = ["diagnose_error", "versions"]
