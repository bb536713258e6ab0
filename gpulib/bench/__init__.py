"""`gpulib bench`: gpulib's kernels beside PyTorch's and CuPy's, on this machine's GPU.

Start at `work.py`, which says what a row is and how it is timed. `command.py` runs the rows.
"""
