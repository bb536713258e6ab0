"""Numba's `@cuda.jit` kernels and device arrays on the emulator.

Numba compiles as it always does, and keeps its own classes for kernels, arrays and contexts.
`driver.py` stands in for CUDA's driver below them, and `kernels.py` for loading and launching.
`debug.py` makes the second build that tells a kernel's variables.
"""

import sys

from gpulib.adapters.refusals import unserved_decorator


def adapt() -> None:
    cuda = sys.modules["numba.cuda"]
    if getattr(cuda, "implementation", None) != "NVIDIA":
        name = "a kernel of Numba's built-in CUDA target (install numba-cuda), or of its simulator,"
        vars(cuda).update(is_available=lambda: True, jit=unserved_decorator(name))
        return
    from gpulib.adapters.numba import driver, kernels  # these import numba-cuda's own modules

    driver.adapt()
    kernels.adapt()
