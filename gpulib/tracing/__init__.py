"""`gpulib.trace`: one launch on the emulator, to step through, with what every thread touched.

record.py    runs the launch with observers, and then its debug build; start here
result.py    `Trace`, the value that the user gets
recording.py the data inside it
steps.py     each thread's lines and variables
touches.py   who wrote and read each element
traffic.py   sectors and wavefronts by line
view/        a trace as HTML
"""

from gpulib.tracing.record import trace
from gpulib.tracing.result import Trace

__all__ = ["Trace", "trace"]
