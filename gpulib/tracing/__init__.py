"""`gpulib.trace`: one launch on the emulator, to step through, with what every thread touched.

launch.py      `trace` itself; start here
recorder.py    observes the launch, and then runs its debug build
steps.py       each thread's lines and variables
touches.py     who wrote and read each element, with `atomics.py`
writers.py     makes those writers agree with the steps
traffic.py     sectors and wavefronts by line, with `widening.py`
recording.py   all of that as plain data
result.py      `Trace`, the value that the user gets, with `arguments.py`
mirror.py      copies a launch that was meant for the GPU
view/          a trace as HTML and as text
"""

from gpulib.tracing.launch import trace
from gpulib.tracing.result import Trace

__all__ = ["Trace", "trace"]
