"""`gpulib bench`: gpulib's kernels beside PyTorch's and CuPy's, on this machine's GPU."""
