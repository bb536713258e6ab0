"""A stand-in for CuPy, which needs neither a GPU nor the CuPy wheel.

The user's kernels are compiled by NVRTC and run on the emulator: see `raw.py`, `elementwise.py`
and `reduction.py`. CuPy's own operations run on the CPU, over memory that the emulator shares: see
`functions.py` and `ufuncs.py`. Start at `modules.py`, which says where each name comes from.
The recording in `tests/conformance` is the specification.
"""

from gpulib.adapters.cupy import members  # noqa: F401  (gives the arrays their methods)
