"""CuPy, Triton, Numba and PyTorch on the emulator, so that their users' code runs unchanged.

An adapter turns a library's kernel into PTX, arguments and memory, and hands those to the
runtime. It has no checks of its own. Start at `imports.py`, which says what happens when each
library is imported, and then at `memory.py`.
"""

from gpulib.adapters.imports import install, installed

__all__ = ["install", "installed"]
