"""A stand-in for CuPy, which needs neither a GPU nor the CuPy wheel.

The user's kernels are compiled by NVRTC and run on the emulator: see `raw.py`, `elementwise.py`
and `reduction.py`. CuPy's own operations are NumPy's, over memory that the emulator shares: see
`arrays.py`. Start at `modules.py`, which says where each of CuPy's names comes from.
"""

from gpulib.adapters.cupy import members  # noqa: F401  (gives the arrays their methods)
