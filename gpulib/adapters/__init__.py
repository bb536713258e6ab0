"""CuPy, Triton, Numba and PyTorch on the emulator."""
